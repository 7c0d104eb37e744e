import tempfile
from pathlib import Path

from diffusers import DiffusionPipeline

from tests.support.fixtures import fixture
from tests.support.usage.pipeline import run


def use(source, **load):
    with tempfile.TemporaryDirectory() as scratch:
        pipeline = DiffusionPipeline.from_pretrained(fixture("sd").write(Path(scratch)))
        pipeline.load_lora_weights(source, **load)
        return run(pipeline)
