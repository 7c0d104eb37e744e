"""The working files of `repolint fix`, which stay behind when it is killed."""

from collections.abc import Iterable

from repolint.paths import name_of

JOURNAL = ".repolint-fix.json"
PARTIAL = ".repolint-partial"


def leftovers(paths: Iterable[str]) -> list[str]:
    """In any folder, since a model in a subfolder is repaired there."""
    named = (path for path in paths if path.endswith((JOURNAL, PARTIAL)))
    return [path for path in named if name_of(path) == JOURNAL or (name_of(path)[0] == "." and path.endswith(PARTIAL))]
