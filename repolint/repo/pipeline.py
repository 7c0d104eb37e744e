"""A diffusers pipeline as its model_index.json describes it."""

from functools import cached_property
from typing import Any, NamedTuple

from repolint import catalog
from repolint.catalog import Role
from repolint.formats.json_file import JsonFile
from repolint.loading.names import DIFFUSERS, TRANSFORMERS
from repolint.paths import join
from repolint.repo.files import Files
from repolint.repo.kind import has_weights
from repolint.repo.part import SMALL_FILES, Part


class Component(NamedTuple):
    """A well-formed `"name": [library, class]` entry."""

    name: str
    library: str
    class_name: str


class Pipeline:
    def __init__(self, files: Files, index: JsonFile) -> None:
        self.files, self.index = files, index
        self.class_name = index.string("_class_name")
        self.signature: dict[str, Any] | None = catalog.section("diffusers")["pipelines"].get(self.class_name)

    @cached_property
    def components(self) -> list[Component]:
        """The entries that are loaded. The loader passes over those that the class does not take."""
        taken = {*self.signature["required"], *self.signature["optional"]} if self.signature else None
        return [
            Component(name, *value)
            for name, value in self.index.mapping().items()
            if not name.startswith("_") and (taken is None or name in taken)
            if isinstance(value, list) and len(value) == 2 and all(isinstance(item, str) for item in value)
        ]

    def role_of(self, component: Component) -> Role | None:
        """The role of a component's class; None for the repo's own code and for a class that does not exist."""
        name, library, class_name = component
        known = catalog.section("diffusers")
        class_name = class_name.removeprefix("FlashPack")
        if [library, class_name] in known["relocated"]:
            library = "diffusers"
        if library not in known["pipeline_modules"] and f"{name}/{library}.py" in self.files:
            return None
        if library == "transformers":
            class_name = known["renamed"].get(class_name, class_name)
        return catalog.role(library, class_name)

    @cached_property
    def parts(self) -> list[Part]:
        """The components that have files. One without a folder of its own is loaded from the root."""
        parts = []
        for component in self.components:
            folder = component.name if component.name in self.files.folders else ""
            role = self.role_of(component) or self._role_by_files(folder)
            if folder or any(name in self.files for name in SMALL_FILES.get(role, ())):
                parts.append(Part(self.files, component.name, folder, role, component.class_name))
        return parts

    def _role_by_files(self, folder: str) -> Role:
        for role, stems in ((Role.DIFFUSERS_MODEL, DIFFUSERS), (Role.TRANSFORMERS_MODEL, TRANSFORMERS)):
            if folder and has_weights(self.files, folder, stems):
                config = self.files.json(join(folder, "config.json"))
                if config and ("_class_name" in config.mapping()) == (role is Role.DIFFUSERS_MODEL):
                    return role
        for role in (Role.SCHEDULER, Role.TOKENIZER):
            if folder and join(folder, SMALL_FILES[role][0]) in self.files:
                return role
        return Role.OTHER
