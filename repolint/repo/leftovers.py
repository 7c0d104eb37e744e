"""The working files of `repolint fix`, which stay behind when it is killed."""

from collections.abc import Iterable

from repolint.paths import folder_of, name_of

JOURNAL = ".repolint-fix.json"
PARTIAL = ".repolint-partial"


def is_partial(path: str) -> bool:
    """Of a half-written file, or the folder that holds those of a conversion."""
    return path.endswith(PARTIAL) and name_of(path).startswith(".")


def leftovers(paths: Iterable[str]) -> list[str]:
    """In any folder, since a model in a subfolder is repaired there."""
    named = (path for path in paths if ".repolint-" in path)
    return [path for path in named if name_of(path) == JOURNAL or is_partial(path) or is_partial(folder_of(path))]
