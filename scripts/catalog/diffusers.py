"""What diffusers exports: classes, pipeline modules, renamed classes and each pipeline's components."""

import importlib
import inspect
import pkgutil
import re
from types import ModuleType
from typing import Any

import diffusers
from diffusers import pipelines
from diffusers.pipelines.pipeline_loading_utils import CONNECTED_PIPES_KEYS, LOADABLE_CLASSES
from diffusers.utils import constants, deprecation_utils

from scripts.catalog.hierarchy import ancestors, is_stand_in, role_of

ALWAYS_INSTALLED = {"torch", "transformers"}
NEEDS_ANOTHER = re.compile(r"^ {8}if (\w+) is not None and (\w+) is None:\n +raise ", re.MULTILINE)


def classes_of(module: ModuleType) -> dict[str, type]:
    found = {}
    for name in dir(module):
        try:
            value = getattr(module, name) if name[0].isupper() else None
        except (AttributeError, ImportError, RuntimeError):
            continue
        if isinstance(value, type):
            found[name] = value
    return found


def roles_of(classes: dict[str, type]) -> dict[str, str]:
    return {name: role_of(ancestors(cls, diffusers)) for name, cls in classes.items()}


def optional_packages() -> dict[str, list[str]]:
    needs = {}
    for module in pkgutil.iter_modules(diffusers.utils.__path__):
        if module.name.startswith("dummy_"):
            for name, cls in classes_of(importlib.import_module(f"diffusers.utils.{module.name}")).items():
                if packages := sorted(set(vars(cls).get("_backends", ())) - ALWAYS_INSTALLED):
                    needs[name] = packages
    return needs


def type_names(annotation: Any) -> list[str]:
    """The class names in an annotation, which may be a union, a list or a string."""
    if annotation is inspect.Parameter.empty:
        return []
    text = annotation if isinstance(annotation, str) else repr(annotation)
    names = {name.removesuffix("Pil") for name in re.findall(r"\b([A-Z]\w+)\b(?!\.)", text)}
    return sorted(names - {"Union", "Optional", "List", "Tuple", "None", "NoneType", "ForwardRef"})


def companions(pipeline: Any) -> dict[str, str]:
    """Optional components that the constructor refuses without another."""
    return dict(NEEDS_ANOTHER.findall(inspect.getsource(pipeline.__init__)))


def signature_of(pipeline: Any) -> dict[str, Any]:
    expected, settings = diffusers.DiffusionPipeline._get_signature_keys(pipeline)
    parameters = inspect.signature(pipeline.__init__).parameters
    optional = set(pipeline._optional_components)
    components = {*expected, *(optional & parameters.keys())}
    needs = {name: other for name, other in companions(pipeline).items() if {name, other} <= components}
    return ({"needs": needs} if needs else {}) | {
        "required": {name: type_names(parameters[name].annotation) for name in components - optional},
        "optional": {name: type_names(parameters[name].annotation) for name in components & optional},
        "settings": sorted(set(settings) - optional),
        "connected": bool(pipeline._load_connected_pipes),
    }


def pipeline_modules() -> dict[str, dict[str, str]]:
    """Each name that a class tuple may give in place of a library, with the roles of its classes."""
    modules = {}
    for name in sorted({*dir(pipelines), *(module.name for module in pkgutil.iter_modules(pipelines.__path__))}):
        if name in pipelines._modules and isinstance(module := getattr(pipelines, name), ModuleType):
            modules[name] = roles_of(classes_of(module))
    return modules


def without_loading_method(modules: dict[str, dict[str, str]]) -> list[str]:
    """The loader calls `from_pretrained` on any class of a pipeline module, whatever it derives from."""
    others = [(module, name) for module, roles in modules.items() for name, role in roles.items() if role == "other"]
    classes = {name: getattr(getattr(pipelines, module), name) for module, name in others}
    return sorted(name for name, cls in classes.items() if "from_pretrained" not in dir(cls))


def describe() -> dict[str, Any]:
    classes = classes_of(diffusers)
    roles, modules = roles_of(classes), pipeline_modules()
    return {
        "version": diffusers.__version__,
        "roles": roles,
        "packages": optional_packages(),
        "libraries": sorted(LOADABLE_CLASSES),
        "pipeline_modules": modules,
        "without_loading_method": without_loading_method(modules),
        "pipelines": {
            name: signature_of(cls)
            for name, cls in classes.items()
            if roles[name] == "pipeline" and not is_stand_in(cls) and cls is not diffusers.DiffusionPipeline
        },
        "renamed": {old: new["new_class"] for old, new in deprecation_utils._TRANSFORMERS_CLASS_REMAPPING.items()},
        "relocated": sorted(deprecation_utils._RELOCATED_PIPELINE_CLASSES),
        "connected_keys": CONNECTED_PIPES_KEYS,
        "root_files_downloaded": constants.TRANSFORMERS_COMPONENT_AUX_FILES,
    }
