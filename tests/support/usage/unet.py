import torch
from diffusers import UNet2DModel


def use(source, **load):
    model = UNet2DModel.from_pretrained(source, **load).to("cpu")
    return {"output": model(torch.linspace(-1, 1, 192).reshape(1, 3, 8, 8), 5).sample}
