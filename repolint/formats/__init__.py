"""Parsers of the files in a repo: bytes in, data out."""

from typing import NamedTuple

from repolint.vocabulary import Location


class Malformed(Exception):
    """The real reader refuses these bytes."""

    def __init__(self, cause: str, remedy: str = "", at: Location | None = None) -> None:
        super().__init__(cause)
        self.cause, self.remedy, self.at = cause, remedy, at


class Tensor(NamedTuple):
    dtype: str  # as safetensors spells it: F32, BF16, I64
    shape: tuple[int, ...]


def locate(path: str, text: str, offset: int, length: int = 1) -> Location:
    """The line and column of a character offset."""
    start = text.rfind("\n", 0, offset) + 1
    end = text.find("\n", offset)
    line = text[start : len(text) if end < 0 else end].rstrip("\r")
    column = offset - start + 1
    return Location(path, text.count("\n", 0, offset) + 1, column, max(1, min(length, len(line) - column + 1)), line)
