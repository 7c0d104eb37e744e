import contextlib
import tempfile
from pathlib import Path

import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM

from tests.support.fixtures import fixture

BASE = "acme/tiny-llama"


@contextlib.contextmanager
def base_at_hand():
    """Makes the base's id the name of a folder."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        fixture("llama").write(Path(BASE))
        yield


def use(source, through="peft", **load):
    with base_at_hand():
        model = (AutoPeftModelForCausalLM if through == "peft" else AutoModelForCausalLM).from_pretrained(
            source, **load
        )
        return {"logits": model(input_ids=torch.tensor([[1, 5, 9, 2]])).logits}
