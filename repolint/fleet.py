"""Many targets: making their list, and checking them side by side."""

import codecs
import hashlib
import re
import signal
import sys
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache
from multiprocessing import active_children, get_context
from pathlib import Path
from typing import Any

from repolint import limits
from repolint.api import Checker
from repolint.judging import unread
from repolint.report import Report
from repolint.sources.target import PATTERN
from repolint.vocabulary import ReadError, TargetNotFound, UsageError


def read_list(file: str) -> list[str]:
    """One target a line; blank lines and comments aside."""
    try:
        data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
        # PowerShell's `>` writes UTF-16.
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{file} is not UTF-8 text; save it as UTF-8")
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    if not (targets := [line for line in lines if line]):
        raise UsageError(f"{file} names no target")
    return targets


def expanded(targets: Iterable[str]) -> tuple[list[str], list[Report]]:
    """The targets with each pattern spelt out, and a report for each pattern that could not be."""
    found, troubles = [], []
    for target in targets:
        try:
            found += _matching(match["owner"], match["name"]) if (match := PATTERN.fullmatch(target)) else [target]
        except ReadError as error:
            troubles.append(unread(target, str(error)))
    return list(dict.fromkeys(found)), troubles


def share_of(targets: list[str], shard: str | None) -> list[str]:
    """By hash, so that jobs which list the repos at different moments still agree on whose each is."""
    if shard is None:
        return targets
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError("--shard takes K/N, with K from 1 to N, such as 2/4")
    digests = (int.from_bytes(hashlib.sha256(target.encode(errors="replace")).digest()) for target in targets)
    return [t for t, digest in zip(targets, digests, strict=True) if digest % int(match[2]) + 1 == int(match[1])]


def check_side_by_side(targets: list[str], options: dict[str, Any]) -> Generator[Report, None, None]:
    """In the order given. Processes, because the rules meter CPU time and one repo may take its process down."""
    waiting = deque(targets)
    while waiting:
        running: deque[Future[Report]] = deque()
        try:
            with _pool(min(len(waiting), limits.FLEET_PROCESSES)) as pool:
                while waiting:
                    while len(running) < min(len(waiting), 4 * limits.FLEET_PROCESSES):
                        running.append(pool.submit(_check_in_worker, waiting[len(running)], options))
                    yield running.popleft().result()
                    waiting.popleft()
        except BrokenExecutor:
            yield _check_alone(waiting.popleft(), options)


def check_one_of_many(checker: Checker, target: str, options: dict[str, Any]) -> Report:
    try:
        return checker.check(target, **options)
    except TargetNotFound as error:
        return unread(target, str(error))


def _matching(owner: str, pattern: str) -> list[str]:
    from repolint.sources.hub import models_of

    names = [name for name in models_of(owner) if fnmatchcase(name.partition("/")[2].lower(), pattern.lower())]
    if not names:
        raise TargetNotFound(f"no model that you can see matches {owner}/{pattern}")
    # A folder of the same spelling must not stand in for the repo.
    return [f"hf://{name}" if Path(name).exists() else name for name in sorted(names)]


def _check_alone(target: str, options: dict[str, Any]) -> Report:
    try:
        with _pool(1) as pool:
            return pool.submit(_check_in_worker, target, options).result()
    except BrokenExecutor:
        return unread(target, "the process that checked it died, perhaps for lack of memory")


@contextmanager
def _pool(processes: int) -> Iterator[ProcessPoolExecutor]:
    others = active_children()
    with ProcessPoolExecutor(processes, get_context("spawn"), initializer=_start_worker) as pool:
        try:
            yield pool
        except BaseException:
            for child in set(active_children()) - set(others):
                child.kill()
            raise


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Thousands of repos are bound to meet the rate limit, so a worker waits out its whole window.
    limits.HUB_WAIT_SECONDS = limits.FLEET_WAIT_SECONDS


_checker = cache(Checker)


def _check_in_worker(target: str, options: dict[str, Any]) -> Report:
    try:
        return check_one_of_many(_checker(), target, options)
    except UsageError as error:
        return unread(target, str(error))
