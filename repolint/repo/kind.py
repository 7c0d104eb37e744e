"""Which loader a repo is meant for."""

from enum import StrEnum

from repolint import catalog
from repolint.formats.card import Card
from repolint.loading.names import DIFFUSERS, PEFT, TRANSFORMERS, WEIGHT_SUFFIXES, Stems, parse_name
from repolint.paths import folder_of, name_of
from repolint.repo.files import Files


class Kind(StrEnum):
    PIPELINE = "diffusers-pipeline"
    MODULAR_PIPELINE = "diffusers-modular-pipeline"
    DIFFUSERS_MODEL = "diffusers-model"
    TRANSFORMERS_MODEL = "transformers-model"
    SENTENCE_TRANSFORMER = "sentence-transformers"
    ADAPTER = "adapter"
    TOKENIZER = "tokenizer"
    TIMM = "timm"
    MLX = "mlx"
    GGUF = "gguf"
    ONNX = "onnx"
    MISTRAL = "mistral"
    WEIGHT_FILES = "weight-files"  # single-file checkpoints and LoRAs, each loaded by its name
    COLLECTION = "collection"  # models in subfolders only
    OTHER = "other"
    NOT_A_MODEL = "not-a-model"


KIND_OF_LIBRARY = {
    "mlx": Kind.MLX,
    "gguf": Kind.GGUF,
    "llama.cpp": Kind.GGUF,
    "onnx": Kind.ONNX,
    "onnxruntime": Kind.ONNX,
    "transformers.js": Kind.ONNX,
    "mistral": Kind.MISTRAL,
    "timm": Kind.TIMM,
    "diffusion-single-file": Kind.WEIGHT_FILES,
    "comfyui": Kind.WEIGHT_FILES,
}
JUDGED_LIBRARIES = ("transformers", "diffusers", "peft", "sentence-transformers")
# Values of `library_name` that do not rule out the loaders that we judge.
NEUTRAL_LIBRARIES = ("", "pytorch", "torch", "safetensors", "vllm", "generic", "mistral-common", "unsloth", "trl")
MANIFESTS = ("model_index.json", "modular_model_index.json", "config.json", "adapter_config.json", "modules.json")
TOKENIZER_FILES = (
    *("tokenizer_config.json", "tokenizer.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model"),
    "spm.model",
)
OTHER_WEIGHTS = (
    *(".h5", ".msgpack", ".tflite", ".keras", ".nemo", ".mlmodel", ".npz", ".pdparams", ".engine", ".pte", ".ot"),
    *(".pb", ".pkl", ".joblib", ".rkllm", ".mnn", ".llamafile", ".litertlm", ".task", ".flashpack"),
)


def infer_kind(files: Files, card: Card, chosen: str | None) -> Kind:
    """`chosen` is the user's `library` setting, which overrides the card and the file formats."""
    library = (chosen or card.string("library_name") or "").strip().lower().replace("_", "-")
    if library not in (*JUDGED_LIBRARIES, *NEUTRAL_LIBRARIES) and (chosen or _has_model_files(files)):
        return KIND_OF_LIBRARY.get(library, Kind.OTHER)
    if not chosen and (foreign := _foreign_kind(files, card)):
        return foreign
    if "model_index.json" in files:
        return Kind.PIPELINE
    if "modular_model_index.json" in files:
        return Kind.MODULAR_PIPELINE
    if (
        "scheduler/scheduler_config.json" in files
        and {"unet", "transformer"} & files.folders
        and library == "diffusers"
    ):
        return Kind.PIPELINE
    if "modules.json" in files and chosen != "transformers":
        return Kind.SENTENCE_TRANSFORMER
    return _model_kind(files, library, bool(chosen)) or _kind_without_config(files)


def has_weights(files: Files, folder: str, stems: Stems) -> bool:
    return any((parsed := parse_name(name)) and parsed.belongs_to(stems) for name in files.names_in(folder))


def is_checkpoint(path: str) -> bool:
    """Whether a path lies in a folder that a trainer wrote along the way."""
    return any(piece.startswith(("checkpoint-", "checkpoint_", "global_step")) for piece in path.split("/")[:-1])


def nested_models(files: Files) -> list[str]:
    """The outermost subfolders that hold a model of their own."""
    folders = {folder_of(path) for path in files if name_of(path) in MANIFESTS} - {""}

    def is_outermost(folder: str) -> bool:
        while folder := folder_of(folder):
            if folder in folders:
                return False
        return True

    return sorted(filter(is_outermost, folders))


def _has_model_files(files: Files) -> bool:
    endings = (*WEIGHT_SUFFIXES, *OTHER_WEIGHTS, ".gguf", ".onnx")
    return any(path.endswith(endings) or name_of(path) in MANIFESTS for path in files)


def _foreign_kind(files: Files, card: Card) -> Kind | None:
    """Converted repos often keep the card and config of their source, so the weights' format decides."""
    config, index = files.json("config.json"), files.json("model_index.json")
    tags = {tag.lower() for tag in card.strings("tags")}
    standard = any(has_weights(files, "", stems) for stems in (TRANSFORMERS, DIFFUSERS, PEFT))
    if config and ({"bits", "group_size"} <= config.mapping("quantization").keys()):
        return Kind.MLX
    if "mlx" in tags and _saved_by_mlx(files):
        return Kind.MLX
    if index:
        class_name = index.string("_class_name") or ""
        return Kind.ONNX if class_name.startswith("ORT") else Kind.OTHER if class_name.startswith("OV") else None
    if standard or "model_index.json" in files:
        return None
    if any(name.startswith("consolidated") for name in files.names_in("")) and "params.json" in files:
        return Kind.MISTRAL
    if any(name_of(path).startswith("openvino_") for path in files) or ("model.bin" in files and _is_ctranslate(files)):
        return Kind.OTHER
    if not any(path.endswith(".safetensors") and not folder_of(path) for path in files):
        for suffix, kind in ((".gguf", Kind.GGUF), (".onnx", Kind.ONNX)):
            if any(path.endswith(suffix) for path in files):
                return kind
    return None


def _is_ctranslate(files: Files) -> bool:
    return any(name.partition(".")[0] in ("vocabulary", "shared_vocabulary") for name in files.names_in(""))


def _saved_by_mlx(files: Files) -> bool:
    name = next((name for name in files.names_in("") if name.endswith(".safetensors")), "")
    weights = files.weights(name)
    return not weights or (weights.metadata or {}).get("format") != "pt"


def _model_kind(files: Files, library: str, chosen: bool) -> Kind | None:
    config = files.json("config.json")
    fields = config.mapping() if config else {}
    full_weights = has_weights(files, "", TRANSFORMERS) or has_weights(files, "", DIFFUSERS)
    if not full_weights and ("adapter_config.json" in files or has_weights(files, "", PEFT)):
        return Kind.ADAPTER
    if "config.json" not in files:
        if any(name_of(path) == "adapter_config.json" and path.count("/") == 1 for path in files) and not full_weights:
            return Kind.ADAPTER
        if has_weights(files, "", TRANSFORMERS) and (library == "transformers" or "tokenizer_config.json" in files):
            return Kind.TRANSFORMERS_MODEL
        return Kind.DIFFUSERS_MODEL if has_weights(files, "", DIFFUSERS) and library == "diffusers" else None
    if "pretrained_cfg" in fields and "model_type" not in fields:
        return Kind.TIMM
    if "_class_name" in fields or "_diffusers_version" in fields or has_weights(files, "", DIFFUSERS):
        return Kind.TRANSFORMERS_MODEL if catalog.is_model_type(fields.get("model_type")) else Kind.DIFFUSERS_MODEL
    signs = {"architectures", "transformers_version", "auto_map"} & fields.keys()
    if signs or catalog.is_model_type(fields.get("model_type")) or library == "transformers":
        is_tokenizer = not chosen and "architectures" not in fields and _has_tokenizer(files)
        weighted = any(path.endswith(WEIGHT_SUFFIXES) for path in files)
        return Kind.TOKENIZER if is_tokenizer and not weighted else Kind.TRANSFORMERS_MODEL
    if config is None and (full_weights or _has_tokenizer(files)):
        return Kind.TRANSFORMERS_MODEL
    return Kind.OTHER if any(path.endswith((*WEIGHT_SUFFIXES, *OTHER_WEIGHTS)) for path in files) else None


def _has_tokenizer(files: Files) -> bool:
    return "tokenizer_config.json" in files or "tokenizer.json" in files


def _kind_without_config(files: Files) -> Kind:
    if any(name.endswith(WEIGHT_SUFFIXES) and name != "training_args.bin" for name in files.names_in("")):
        return Kind.WEIGHT_FILES
    weighted = any(path.endswith(WEIGHT_SUFFIXES) for path in files)
    if weighted and nested_models(files):
        return Kind.COLLECTION
    if _has_tokenizer(files):
        return Kind.TOKENIZER
    if weighted:
        return Kind.WEIGHT_FILES
    return Kind.OTHER if any(path.endswith(OTHER_WEIGHTS) for path in files) else Kind.NOT_A_MODEL
