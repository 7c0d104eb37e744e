"""What to check and how far: the options that no config file can set."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from repolint.vocabulary import Tier, UsageError

UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


@dataclass(frozen=True)
class Depth:
    deep: bool = False
    trust_remote_code: bool = False
    base: str | None = None
    max_memory: tuple[int, ...] = ()
    timeout: float | None = None
    memory_cap: int | None = None
    progress: Callable[[str], None] = lambda _: None

    @classmethod
    def of(
        cls,
        base: str | os.PathLike[str] | None = None,
        max_memory: Iterable[str | int] = (),
        memory_cap: str | int | None = None,
        **plain: Any,
    ) -> "Depth":
        """From options as users give them."""
        sizes = [max_memory] if isinstance(max_memory, str | int) else max_memory
        return cls(
            base=None if base is None else os.fspath(base),
            max_memory=tuple(map(parse_size, sizes)),
            memory_cap=None if memory_cap is None else parse_size(memory_cap),
            **plain,
        )

    @property
    def tier(self) -> Tier:
        return Tier.DEEP if self.deep else Tier.STATIC

    @property
    def tiers(self) -> list[Tier]:
        return list(Tier)[: list(Tier).index(self.tier) + 1]

    def __post_init__(self) -> None:
        given = {"--base": self.base, "--max-memory": self.max_memory}
        if not self.deep and (name := next((name for name, value in given.items() if value), None)):
            raise UsageError(f"{name} needs --deep")
        if self.timeout is not None and not self.timeout > 0:
            raise UsageError("--timeout must be a positive number of seconds")


def parse_size(text: str | int) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)\s*([kmgt]i?)?b?", str(text).strip().lower())
    if not match or not (number := int(float(match[1]) * UNITS[match[2] or ""])):
        raise UsageError(f"{text} is no size; write one such as 24GiB or 500MB")
    return number
