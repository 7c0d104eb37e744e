"""How many bytes a tensor of each GGML type takes, and which architectures llama.cpp has."""

import importlib
from typing import Any


def describe() -> dict[str, Any]:
    gguf = importlib.import_module("gguf")
    # Q8_1 is never stored, and the package's size for it is not ggml's.
    types = {str(int(kind)): list(block) for kind, block in gguf.GGML_QUANT_SIZES.items() if kind.name != "Q8_1"}
    return {"types": types, "architectures": sorted(gguf.MODEL_ARCH_NAMES.values())}
