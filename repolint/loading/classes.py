"""How diffusers turns a `[library, class]` pair into a class."""

from repolint import catalog
from repolint.catalog import Role

LIBRARIES = ("diffusers", "transformers")
WITHOUT_LOADER = (Role.OTHER, Role.CONFIG, Role.MODULAR_PIPELINE)


def is_pipeline_module(library: str) -> bool:
    return library in catalog.section("diffusers")["pipeline_modules"]


def is_library(library: str) -> bool:
    return library in catalog.section("diffusers")["libraries"] or is_pipeline_module(library)


def current_name(library: str, class_name: str) -> tuple[str, str]:
    """The pair after the loader has followed the moves and renames that it knows."""
    known = catalog.section("diffusers")
    if [library, class_name] in known["relocated"]:
        return "diffusers", class_name
    return library, known["renamed"].get(class_name, class_name) if library == "transformers" else class_name


def exports(library: str) -> dict[str, str]:
    """The classes of a library or a pipeline module, with their roles."""
    modules = catalog.section("diffusers")["pipeline_modules"]
    roles: dict[str, str] = catalog.section(library)["roles"] if library in LIBRARIES else modules.get(library, {})
    return roles


def home_of(class_name: str) -> str | None:
    """The library or pipeline module that exports a class."""
    places = (*LIBRARIES, *catalog.section("diffusers")["pipeline_modules"])
    return next((place for place in places if class_name in exports(place)), None)


def has_loading_method(library: str, class_name: str) -> bool:
    """Whether a pipeline can load a class that exists."""
    if library not in LIBRARIES:
        return class_name not in catalog.section("diffusers")["without_loading_method"]
    refused = catalog.section(library)["without_loading_method"] if library == "transformers" else ()
    return catalog.role(library, class_name) not in WITHOUT_LOADER and class_name not in refused


def successor(library: str, class_name: str) -> str | None:
    """The class that took the place of one that a library dropped."""
    if class_name.startswith("Flax"):
        heir = current_name(library, class_name.removeprefix("Flax"))[1]
    else:
        heir = class_name.replace("FeatureExtractor", "ImageProcessor")
    return heir if heir != class_name and heir in exports(library) else None
