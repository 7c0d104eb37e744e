import inspect

import torch
from diffusers import DiffusionPipeline

CALL = {"prompt": "a cat", "height": 16, "width": 16, "max_sequence_length": 16, "num_inference_steps": 2}


def run(pipeline):
    pipeline.set_progress_bar_config(disable=True)
    taken = inspect.signature(pipeline.__call__).parameters
    call = {name: value for name, value in CALL.items() if name in taken}
    output = pipeline.to("cpu")(generator=torch.Generator().manual_seed(0), output_type="np", **call)
    return {"output": torch.as_tensor(output[0])}


def use(source, **load):
    return run(DiffusionPipeline.from_pretrained(source, **load))
