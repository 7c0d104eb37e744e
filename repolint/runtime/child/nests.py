"""The tensors among an operator's arguments. torch's own tree functions would take most of a small model's time."""

from collections.abc import Callable
from typing import Any

import torch


def tensors_in(value: Any) -> list[Any]:
    if isinstance(value, torch.Tensor):
        return [value]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [tensor for item in items if not isinstance(item, int | float) for tensor in tensors_in(item)]


def map_tensors(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)([map_tensors(change, item) for item in value])
    return {key: map_tensors(change, item) for key, item in value.items()} if type(value) is dict else value
