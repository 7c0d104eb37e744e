"""The values of `quant_method` that each library has a quantizer for."""

from typing import Any

from diffusers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING as DIFFUSERS
from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING as TRANSFORMERS


def describe() -> dict[str, Any]:
    return {"diffusers": sorted(DIFFUSERS), "transformers": sorted(TRANSFORMERS)}
