"""Class ancestry, also for classes that this machine cannot import for want of an optional package."""

import ast
import re
from functools import cache
from pathlib import Path
from types import ModuleType

CLASS_HEAD = re.compile(r"^class \w+(?:\([^:]*?\))?:", re.MULTILINE)

# A class takes the role of the first of these that it derives from.
ROLES = {
    "DiffusionPipeline": "pipeline",
    "ModularPipeline": "modular-pipeline",
    "ModelMixin": "diffusers-model",
    "PreTrainedModel": "transformers-model",
    "SchedulerMixin": "scheduler",
    "BaseGuidance": "guider",
    "PreTrainedTokenizerBase": "tokenizer",
    "ProcessorMixin": "processor",
    "BaseVideoProcessor": "video-processor",
    "ImageProcessingMixin": "image-processor",
    "FeatureExtractionMixin": "feature-extractor",
    "PreTrainedConfig": "config",
}


@cache
def written_bases(library: ModuleType) -> dict[str, list[str]]:
    """The base classes of each class, as the library's source spells them."""
    bases: dict[str, list[str]] = {}
    for file in sorted(Path(library.__path__[0]).rglob("*.py")):
        if file.name.startswith(("dummy_", "modular_")) and file.name != "modular_pipeline.py":
            continue
        for head in CLASS_HEAD.findall(file.read_text(encoding="utf-8")):
            definition = ast.parse(f"{head} ...").body[0]
            assert isinstance(definition, ast.ClassDef)
            bases.setdefault(definition.name, [ast.unparse(base).rpartition(".")[2] for base in definition.bases])
    return bases


def is_stand_in(cls: type) -> bool:
    """Whether the library put a dummy in place of a class whose package is not installed."""
    return type(cls).__name__ == "DummyObject"


def ancestors(cls: type | str, library: ModuleType) -> list[str]:
    """The names of a class and of all that it derives from."""
    if isinstance(cls, type) and not is_stand_in(cls):
        return [base.__name__ for base in cls.__mro__]
    found = [cls if isinstance(cls, str) else cls.__name__]
    for name in found:
        found += [base for base in written_bases(library).get(name, []) if base not in found]
    return found


def role_of(names: list[str]) -> str:
    return next((role for base, role in ROLES.items() if base in names), "other")
