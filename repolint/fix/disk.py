"""Carries out single edits. Each is atomic, does nothing if it is already done, and writes through no link."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from repolint.edits import AddLines, Edit, Rename, RenameTensors, Rewrite
from repolint.formats import Malformed, safetensors
from repolint.paths import leaves_folder, name_of

PARTIAL = ".repolint-partial"
CHUNK_BYTES = 8 * 2**20
# A journal may have come with the repo, so it can touch only what a fix would.
ALLOWED = {Rewrite: (".json",), AddLines: (".gitattributes",), RenameTensors: (".safetensors",), Rename: ("",)}


class Refused(Exception):
    pass


def vet(root: Path, edit: Edit) -> None:
    paths = [edit.path, edit.new_path] if isinstance(edit, Rename) else [edit.path]
    for path in paths:
        hidden = [
            piece for piece in path.replace("\\", "/").split("/") if piece.startswith(".") and piece != ".gitattributes"
        ]
        if not path or leaves_folder(path) or hidden or not path.endswith(ALLOWED[type(edit)]):
            raise Refused(f"{path} is not a file that a fix may change")
        if (root / path).parent.resolve() != (root / path).parent:
            raise Refused(f"{path} lies behind a link, and a fix never writes through one")
    if (
        isinstance(edit, Rename)
        and (root / edit.path).is_symlink()
        and os.path.dirname(paths[0]) != os.path.dirname(paths[1])
    ):
        raise Refused(f"{edit.path} is a link, which a move to another folder could break")


def space_needed(root: Path, edit: Edit) -> int:
    if isinstance(edit, RenameTensors):
        return (root / edit.path).stat().st_size + sum(map(len, edit.names.values()))
    return len(edit.text.encode()) if isinstance(edit, Rewrite) else 0


def carry_out(root: Path, edit: Edit) -> None:
    vet(root, edit)
    file = root / edit.path
    match edit:
        case Rename():
            _rename(file, root / edit.new_path)
        case Rewrite():
            with replacing(file) as stream:
                stream.write(edit.text.encode())
        case AddLines():
            with replacing(file) as stream:
                stream.write(with_lines(file.read_bytes() if file.exists() else b"", edit.lines))
        case RenameTensors():
            _rename_tensors(file, edit.names)


def with_lines(old: bytes, lines: tuple[str, ...]) -> bytes:
    end = b"\r\n" if b"\r\n" in old else b"\n"
    new = [os.fsencode(line) + end for line in lines if os.fsencode(line) not in old.splitlines()]
    return old + (end if new and old and not old.endswith(b"\n") else b"") + b"".join(new)


@contextmanager
def replacing(file: Path) -> Iterator[BinaryIO]:
    """Writes beside a file and swaps, so that the old content stays until the new is safe. A link is replaced."""
    partial = file.with_name(f".{file.name}{PARTIAL}")
    partial.unlink(missing_ok=True)
    try:
        with open(partial, "xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if file.is_file() and not file.is_symlink():
            shutil.copymode(file, partial)
        os.replace(partial, file)
    finally:
        with suppress(OSError):
            partial.unlink(missing_ok=True)


def is_there(file: Path) -> bool:
    """In exactly that spelling, also where the file system ignores case."""
    return file.parent.is_dir() and file.name in os.listdir(file.parent)


def _rename(old: Path, new: Path) -> None:
    if not is_there(old) and is_there(new):
        return
    is_only_case = old.parent == new.parent and old.name.lower() == new.name.lower()
    if is_there(new) or (os.path.lexists(new) and not is_only_case):
        raise Refused(f"{name_of(new.as_posix())} exists, and a fix never overwrites a file")
    os.rename(old, new)


def _rename_tensors(file: Path, names: dict[str, str]) -> None:
    size = file.stat().st_size
    try:
        with open(file, "rb") as source:
            length = safetensors.header_length(source.read(8), size)
            old = json.loads(source.read(length))
        if old.keys().isdisjoint(names):
            return
        new = {names.get(name, name): row for name, row in old.items()}
        header = json.dumps(new, separators=(",", ":"), ensure_ascii=False).encode()
        header += b" " * (-len(header) % 8)
        safetensors.parse(header, size - length + len(header))
    except (AttributeError, Malformed, ValueError):
        raise Refused(f"{file.name} is no sound safetensors file") from None
    if len(new) != len(old):
        raise Refused(f"two tensors of {file.name} would get the same name")
    with replacing(file) as target, open(file, "rb") as source:
        target.write(len(header).to_bytes(8, "little") + header)
        source.seek(8 + length)
        shutil.copyfileobj(source, target, CHUNK_BYTES)
        if source.tell() != size:
            raise Refused(f"{file.name} changed while it was being copied")
