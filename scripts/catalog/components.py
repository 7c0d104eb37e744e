"""What tells one component class from another, and what each set of modular blocks loads."""

import inspect
import json
from typing import Any

import diffusers
import transformers
from diffusers.models.model_loading_utils import _CLASS_REMAPPING_DICT

from scripts.catalog.diffusers import classes_of, signature_of
from scripts.catalog.hierarchy import is_stand_in

UNNAMED = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def parameters(function: Any) -> dict[str, Any]:
    """Each named parameter after `self`, with its default."""
    found = list(inspect.signature(function).parameters.values())[1:]
    return {item.name: item.default for item in found if item.kind not in UNNAMED}


def diffusers_model(cls: Any) -> dict[str, Any]:
    return {
        "defaults": json.loads(json.dumps(parameters(cls.__init__), default=lambda _: None)),
        "inputs": sum(default is inspect.Parameter.empty for default in parameters(cls.forward).values()),
    }


def transformers_models(pipelines: list[type]) -> dict[str, Any]:
    """The classes that pipelines ask for. One with nested configs can load a part of another, so it is left out."""
    slots = [signature_of(pipeline)[kind] for pipeline in pipelines for kind in ("required", "optional")]
    common = parameters(transformers.PreTrainedConfig.__init__).keys()
    models = {}
    for name in {name for slot in slots for names in slot.values() for name in names}:
        cls = getattr(transformers, name, None)
        config = getattr(cls, "config_class", None) if cls and not is_stand_in(cls) else None
        if config and config.model_type and not config.sub_configs:
            models[name] = {"model_type": config.model_type, "fields": sorted(parameters(config.__init__) - common)}
    return models


def describe() -> dict[str, Any]:
    classes: dict[str, Any] = {name: cls for name, cls in classes_of(diffusers).items() if not is_stand_in(cls)}

    def heirs(base: type) -> dict[str, Any]:
        return {name: cls for name, cls in classes.items() if issubclass(cls, base) and cls is not base}

    blocks = heirs(diffusers.ModularPipelineBlocks)
    return {
        "diffusers_models": {name: diffusers_model(cls) for name, cls in heirs(diffusers.ModelMixin).items()},
        "transformers_models": transformers_models(list(heirs(diffusers.DiffusionPipeline).values())),
        "legacy_models": {old: sorted(new.values()) for old, new in _CLASS_REMAPPING_DICT.items()},
        "blocks": {
            name: sorted(spec.name for spec in cls().expected_components)
            for name, cls in blocks.items()
            if getattr(cls, "block_classes", None)
        },
    }
