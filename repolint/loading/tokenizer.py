"""Which class AutoTokenizer picks, and which files that class takes its vocabulary from."""

from collections.abc import Callable
from typing import Any

from repolint import catalog

GENERIC = "TokenizersBackend"
GENERIC_NAMES = (GENERIC, "PythonBackend", "PreTrainedTokenizer", "BloomTokenizer")
# Without tokenizer.json, one of these takes the place of any class's main file.
STAND_INS = ("tekken.json", "tiktoken.model", "tokenizer.model")
OPTIONAL = ("tokenizer.json", "tokenizer_config.json", "target_vocab.json", "normalizer.json", "entity_vocab.json")
BUILT_IN_VOCABULARY = ("EsmcTokenizer",)


def traits(class_name: str | None) -> dict[str, Any]:
    """What the catalog knows of a tokenizer or processor class."""
    return catalog.row("preprocessors", class_name) or {}


def of_type(model_type: str | None) -> dict[str, Any]:
    """The classes that are registered for a model type."""
    return traits(f"type {model_type}")


def canonical(name: str) -> str | None:
    """The tokenizer class that a name stands for."""
    name = name.removesuffix("Fast")
    if name in GENERIC_NAMES:
        return GENERIC
    if "files" not in traits(name):
        name = catalog.section("transformers")["aliases"].get(name, name)
    return name if "files" in traits(name) else None


def heeds_declared_class(model_type: str | None) -> bool:
    registered = of_type(model_type)
    return registered.get("tokenizer") != GENERIC and not registered.get("overrides_tokenizer")


def choose_class(declared: str | None, model_type: str | None, is_byte_level: Callable[[], bool]) -> str | None:
    """None where the choice is a class that the catalog does not describe."""
    registered = of_type(model_type).get("tokenizer")
    if not declared or not heeds_declared_class(model_type):
        return canonical(registered or GENERIC)
    if declared.removesuffix("Fast") == "LlamaTokenizer" and is_byte_level():
        return GENERIC
    return canonical(declared) or (None if catalog.role("transformers", declared) else GENERIC)


def vocabulary_files(class_name: str | None, has: Callable[[str], bool]) -> list[str]:
    row = traits(class_name)
    if not row.get("files"):
        return []
    if has("tokenizer.json") and not row["python"]:
        return ["tokenizer.json"]
    if class_name in BUILT_IN_VOCABULARY:
        return []
    files = {key: name for key, name in row["files"].items() if name not in OPTIONAL}
    if not has("tokenizer.json") and (stand_in := next(filter(has, STAND_INS), None)):
        if not row["python"]:
            return [stand_in]
        files["spm_file" if "spm_file" in files else "vocab_file"] = stand_in
    if class_name == "BertJapaneseTokenizer":
        return [next(filter(has, files.values()), "vocab.txt")]
    if not row["python"] and not any(map(has, files.values())):
        return ["tokenizer.json"]
    return list(files.values())
