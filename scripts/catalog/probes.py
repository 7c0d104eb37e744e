"""What trials on the meta device show of each class: where its sizes appear, and which values it refuses.

A config class and a diffusers model have a row of findings. A transformers model's row names its config class.
"""

import copy
import inspect
import re
import sys
from itertools import product
from typing import Any

import diffusers
import torch
from transformers.activations import ACT2CLS
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS
from transformers.models.auto import modeling_auto

from scripts.catalog import meta
from scripts.catalog.meta import attempt, build, failed
from scripts.catalog.witnesses import confirmed, parameters, samples, witnesses

NONSENSE = "nonsense"
USUAL_ARGUMENTS = {"config", "add_pooling_layer", "use_mask_token", "kwargs"}
CLASSIFIERS = {
    name
    for task in ("SEQUENCE", "TOKEN", "IMAGE", "AUDIO", "AUDIO_FRAME", "VIDEO")
    for name in getattr(modeling_auto, f"MODEL_FOR_{task}_CLASSIFICATION_MAPPING_NAMES").values()
} | {*modeling_auto.MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING_NAMES.values()}
OUTPUT_HEAD = re.compile(r"(^|\.)(lm_head|embed_out|proj_out|decoder|output_projection|vocab_projector)\.weight$")
PLAIN_LOOKUP = re.compile(r"inputs_embeds = self\.get_input_embeddings\(\)\(input_ids\)")
GUARDED_LOOKUP = re.compile(r"llm_input_ids|_token_id >= |input_ids\[\w+\] = |input_ids = input_ids\.(masked|clamp)")


def source_of(*classes: Any) -> str:
    return "".join(inspect.getsource(sys.modules[cls.__module__]) for cls in classes)


def refusals(cls: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """`fields` are known to build."""

    def tried(**changes: Any) -> Any:
        return attempt(build, cls, copy.deepcopy(fields) | changes)

    config, source = cls.config_class(**copy.deepcopy(fields)), source_of(cls, cls.config_class)
    defaults = {name: default for name, (default, _) in parameters(cls).items()}
    row: dict[str, Any] = {}
    named = [name for name, value in defaults.items() if "act" in name and isinstance(value, str) and value in ACT2CLS]
    row["activations"] = [name for name in named if isinstance(tried(**{name: NONSENSE}), KeyError)]
    if row["activations"]:
        row["own_activations"] = sorted({*re.findall(r'"([\w-]*(?:[ei]lu|glu|swish)[\w-]*)"', source)} - {*ACT2CLS})
    if "vocab_size" in fields:
        row["pads"] = failed(error := tried(pad_token_id=fields["vocab_size"])) and "Padding_idx" in str(error)
    heads, hidden = (config.attribute_map.get(name, name) for name in ("num_attention_heads", "hidden_size"))
    if type(fields.get(heads)) is int and type(fields.get(hidden)) is int:
        # With a head_dim of its own, so that only a class which always insists is marked.
        changes = {hidden: fields[hidden] + 2, "head_dim": fields.get("head_dim", 8)}
        if isinstance(getattr(cls.config_class, "head_dim", None), property):
            del changes["head_dim"]
        row["divides"] = (
            bool(re.search("divisible|multiple", str(error))) if failed(error := tried(**changes)) else False
        )
    if "rope_parameters" in defaults and "rope_type" in (config.rope_parameters or {}):
        row["rope"] = rope_needs(cls.config_class, fields)
        if isinstance(tried(rope_parameters={"rope_type": NONSENSE}), KeyError):
            lines = "".join(re.findall(r".*(?:rope|rotary).*type.*", source))
            row["rope_types"] = sorted({"default", *re.findall(r'"(\w*rope|su|axial)"', lines)})
    if "layer_types" in defaults and (kinds := getattr(config, "layer_types", None)):
        wrong = [attempt(cls.config_class, **fields | {"layer_types": each}) for each in (kinds[1:], kinds + kinds[:1])]
        row["counts_layer_types"] = all(map(failed, wrong))
    return row


def rope_needs(config: Any, fields: dict[str, Any]) -> dict[str, list[str]]:
    needs = {}
    for kind in ROPE_INIT_FUNCTIONS:
        error = attempt(config, **copy.deepcopy(fields) | {"rope_parameters": {"rope_type": kind}})
        if failed(error) and (missing := re.search(rf"Missing required keys.*'{kind}'.*\{{(.*)\}}", str(error))):
            needs[kind] = sorted(re.findall(r"\w+", missing[1]))
    return needs


def untied_when(config: Any) -> list[str]:
    """Which flags leave the head untied: the top one, then text_config's, each true, false or absent (t, f, -)."""
    usual = attempt(config)
    text = getattr(usual, "text_config", None) if "text_config" in config.sub_configs else None
    flags: dict[str, dict[str, bool]] = {
        "t": {"tie_word_embeddings": True},
        "f": {"tie_word_embeddings": False},
        "-": {},
    }
    found = []
    for top, inner in product(flags, flags if text else "-"):
        fields: dict[str, Any] = dict(flags[top])
        if text:
            fields["text_config"] = {"model_type": text.model_type} | flags[inner]
        if not failed(made := attempt(config, **fields)) and not getattr(made, "tie_word_embeddings", False):
            found.append(top + inner)
    return found


def model_row(cls: Any) -> dict[str, Any]:
    tied = cls._tied_weights_keys if isinstance(cls._tied_weights_keys, dict) else {}
    row = {"config": cls.config_class.__name__, "generates": cls.can_generate()}
    row["classifies"] = cls.__name__ in CLASSIFIERS and bool(re.search("num_labels|GenericFor", source_of(cls)))
    row["head"] = next((name for name in tied if OUTPUT_HEAD.search(name)), None)
    return row


def transformers_rows(package: str) -> dict[str, Any]:
    rows: dict[str, Any] = {}
    models = meta.transformers_models(package)
    for config in dict.fromkeys(cls.config_class for cls in models):
        own = [cls for cls in models if cls.config_class is config]
        rows |= {cls.__name__: model_row(cls) for cls in own}
        if config.__module__.split(".")[2:3] != [package]:
            continue
        # The headless model's names end those of every other.
        own.sort(key=lambda cls: (not cls.__name__.endswith("Model"), "Head" in cls.__name__, len(cls.__name__)))
        row: dict[str, Any] = {}
        if pair := samples(own[0]):
            row = witnesses(own[0], *pair) | refusals(own[0], pair[0].fields)
            # Where the headless model takes arguments, a head may build it in another way.
            for sibling in own[1:] if inspect.signature(own[0]).parameters.keys() - USUAL_ARGUMENTS else ():
                row["sizes"] = confirmed(row["sizes"], sibling, pair[0].fields)
        if any(rows[cls.__name__]["head"] for cls in own):
            row["untied"] = untied_when(config)
        source = source_of(own[0])
        row["embeds_placeholders"] = bool(PLAIN_LOOKUP.search(source) and not GUARDED_LOOKUP.search(source))
        rows[config.__name__] = row | {"prefix": own[0].base_model_prefix, "package": package}
    return rows


def rows_of(name: str) -> dict[str, Any]:
    if name[0].islower():
        return transformers_rows(name)
    cls = getattr(diffusers.models, name)
    return {name: witnesses(cls, *pair)} if (pair := samples(cls)) else {}


def describe() -> dict[str, Any]:
    rows: dict[str, Any] = {}
    for found in meta.in_parallel(rows_of, [*meta.diffusers_models(), *meta.transformers_packages()]):
        for name, row in found.items():
            rows.setdefault(name, {key: value for key, value in row.items() if value})
    rows["(any)"] = {
        "activations": sorted(ACT2CLS),
        "rope_types": sorted(ROPE_INIT_FUNCTIONS),
        "dtypes": sorted(name for name, value in vars(torch).items() if isinstance(value, torch.dtype)),
    }
    return {"classes": rows}
