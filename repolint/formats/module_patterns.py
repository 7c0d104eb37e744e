"""Regular expressions from a repo's files. `re` judges their syntax, as the loaders use it; `regex` runs them."""

import re
import time
import warnings
from typing import Any

PATTERN_CHARACTERS = 100_000
PATTERN_REPEATS = 10_000  # regex unrolls counted repeats as it compiles
MATCH_SECONDS = 1.0


class Undecided(Exception):
    """A pattern cannot be run within the limits, or not as `re` would run it."""


def syntax_error(pattern: str) -> str | None:
    if len(pattern) > PATTERN_CHARACTERS:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            re.compile(pattern)
        except re.error as error:
            return error.msg
        except (OverflowError, RecursionError, ValueError):
            return "too large"
    return None


class Matcher:
    """Runs patterns until their shared time is spent."""

    def __init__(self) -> None:
        self._left = MATCH_SECONDS
        self._compiled: dict[str, Any] = {}

    def match(self, pattern: str, text: str, whole: bool = False) -> Any:
        import regex

        if self._left <= 0:
            raise Undecided("its patterns take too long to match")
        start = time.process_time()
        try:
            if pattern not in self._compiled:
                _admit(pattern)
                self._compiled[pattern] = regex.compile(pattern, regex.V0)
            compiled = self._compiled[pattern]
            return (compiled.fullmatch if whole else compiled.match)(text, timeout=self._left)
        except TimeoutError:
            raise Undecided("its patterns take too long to match") from None
        except (regex.error, RecursionError, MemoryError, OverflowError):
            raise Undecided("one of its patterns cannot be run") from None
        finally:
            self._left -= time.process_time() - start


def _admit(pattern: str) -> None:
    if len(pattern) > PATTERN_CHARACTERS or syntax_error(pattern):
        raise Undecided("one of its patterns cannot be run")
    # These are plain text to re, but POSIX classes and fuzzy matching to regex.
    if re.search(r"\[:|\{(?![0-9,]{1,20}\})", pattern):
        raise Undecided("one of its patterns cannot be run as Python's re would run it")
    repeats = 1
    for least in re.findall(r"\{([0-9]+)", pattern):
        repeats *= max(1, int(least))
        if repeats > PATTERN_REPEATS:
            raise Undecided("one of its patterns repeats too often")
