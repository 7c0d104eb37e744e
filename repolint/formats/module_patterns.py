"""Regular expressions from a repo's files. `re` judges their syntax, as the loaders use it; `regex` runs them."""

import re
import time
import warnings
from typing import Any

PATTERN_CHARACTERS = 100_000
PATTERN_REPEATS = 10_000  # regex unrolls counted repeats as it compiles
MATCH_SECONDS = 1.0
SYNTAX_SECONDS = 2.0
# re steps through each character of a range as it compiles, and that cannot be timed out.
WIDE_RANGE = r"-(?:[^\0-\xff]|\\[uUN])"
WIDE_RANGES = 16


class Undecided(Exception):
    """A pattern cannot be run within the limits, or not as `re` would run it."""


def is_too_large(pattern: str, most: int = PATTERN_CHARACTERS) -> bool:
    return len(pattern) > most or len(re.findall(WIDE_RANGE, pattern)) > WIDE_RANGES


def _syntax_error(pattern: str) -> str | None:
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
        self._left, self._left_for_syntax = MATCH_SECONDS, SYNTAX_SECONDS
        self._compiled: dict[str, Any] = {}

    def syntax_error(self, pattern: str) -> str | None:
        if is_too_large(pattern) or self._left_for_syntax <= 0:
            raise Undecided("its patterns are too large to compile")
        start = time.process_time()
        error = _syntax_error(pattern)
        self._left_for_syntax -= time.process_time() - start
        return error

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
    if is_too_large(pattern) or _syntax_error(pattern):
        raise Undecided("one of its patterns cannot be run")
    # These are plain text to re, but POSIX classes and fuzzy matching to regex.
    if re.search(r"\[:|\{(?![0-9,]{1,20}\})", pattern):
        raise Undecided("one of its patterns cannot be run as Python's re would run it")
    repeats = 1
    for least in re.findall(r"\{([0-9]+)", pattern):
        repeats *= max(1, int(least))
        if repeats > PATTERN_REPEATS:
            raise Undecided("one of its patterns repeats too often")
