"""A fix of several edits is written down first, so that the next run finishes what a killed one began."""

import json
import shutil
from pathlib import Path

from repolint.edits import AddLines, Edit, Fix, Rename, RenameTensors, Rewrite
from repolint.fix import disk
from repolint.fix.disk import Refused
from repolint.wording import size

NAME = ".repolint-fix.json"
KINDS = {kind.__name__: kind for kind in (AddLines, Rename, RenameTensors, Rewrite)}
SPARE_BYTES = 2**20


def apply(root: Path, fix: Fix) -> None:
    for edit in fix:
        disk.vet(root, edit)
        if isinstance(edit, Rename) and disk.is_there(root / edit.new_path):
            raise Refused(f"{edit.new_path} exists, and a fix never overwrites a file")
    _require_space(root, fix)
    _write(root, fix)
    _finish(root, fix)


def pending(root: Path) -> Fix:
    """What an earlier run left undone."""
    if not (root / NAME).is_file():
        return ()
    try:
        return tuple(_edit(*row) for row in json.loads((root / NAME).read_bytes()))
    except (KeyError, RecursionError, TypeError, ValueError):
        raise Refused(f"{NAME} is not a journal that repolint wrote; delete it") from None


def resume(root: Path) -> Fix:
    if fix := pending(root):
        _require_space(root, fix)
        _finish(root, fix)
    return fix


def _require_space(root: Path, fix: Fix) -> None:
    for edit in fix:
        disk.vet(root, edit)
        (root / edit.path).with_name(f".{Path(edit.path).name}{disk.PARTIAL}").unlink(missing_ok=True)
    # A file is replaced before the next is begun. A link frees nothing when it is.
    sizes = [(disk.space_needed(root, edit), (root / edit.path).is_symlink()) for edit in fix]
    needed = max(amount for amount, _ in sizes) + sum(amount for amount, is_link in sizes if is_link) + SPARE_BYTES
    if needed > (free := shutil.disk_usage(root).free):
        raise Refused(f"it needs {size(needed)} of free disk space, and there is {size(free)}")


def _finish(root: Path, fix: Fix) -> None:
    for position, edit in enumerate(fix):
        disk.carry_out(root, edit)
        # A rewrite must not be repeated once a later edit has moved its file away.
        if isinstance(edit, Rewrite) and fix[position + 1 :]:
            _write(root, fix[position + 1 :])
    (root / NAME).unlink()


def _write(root: Path, fix: Fix) -> None:
    with disk.replacing(root / NAME) as stream:
        stream.write(json.dumps([[type(edit).__name__, *edit] for edit in fix]).encode())


def _edit(kind: str, path: str, change: object) -> Edit:
    strings = (
        [*change, *change.values()] if isinstance(change, dict) else change if isinstance(change, list) else [change]
    )
    wanted = {AddLines: list, RenameTensors: dict}.get(KINDS[kind], str)
    if not isinstance(change, wanted) or not all(isinstance(item, str) for item in (path, *strings)):
        raise ValueError
    edit: Edit = KINDS[kind](path, tuple(change) if isinstance(change, list) else change)
    return edit
