"""`check`: everything that the command line can do."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repolint import catalog, settings
from repolint.engine import Outcome, crash_note, run_rules, to_finding
from repolint.grid import load_grid
from repolint.repo.model import Repo
from repolint.report import Report, Suppressed
from repolint.request import Depth, split_names
from repolint.rulebook import all_rules, expand
from repolint.settings import Settings
from repolint.sources.subfolder import Subfolder
from repolint.sources.target import Target, open_source, parse_target
from repolint.vocabulary import ReadError, Severity, Skip, Source, Tier, UsageError, Verdict
from repolint.wording import listed, redacted

if TYPE_CHECKING:
    from repolint.runtime.worker import Worker

Listener = Callable[[str], None]


def check(
    target: str | os.PathLike[str] = ".",
    *,
    revision: str | None = None,
    subfolder: str | None = None,
    select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    strict: bool = False,
    config: str | os.PathLike[str] | bool = True,
    deep: bool = False,
    trust_remote_code: bool = False,
    base: str | os.PathLike[str] | None = None,
    max_memory: Iterable[str | int] = (),
    timeout: float | None = None,
    memory_cap: str | int | None = None,
    smoke: bool = False,
    device: str | None = None,
    modes: Iterable[str] = (),
    variant: str | None = None,
    dtype: str | None = None,
) -> Report:
    """Checks a folder or a Hub repo. The keywords are the options of `repolint check`.

    `select` and `ignore` take rule and family names. `config` is a config file, True to look for one, or False.
    Raises TargetNotFound for a target that does not exist, and UsageError for any other wrong request.
    Trouble such as a dead network raises nothing: it gives a report whose verdict is incomplete.
    """
    options = locals()
    with Checker() as checker:
        return checker.check(**options)


class Checker:
    """Checks targets one after another, with one child process for them all."""

    def __init__(self, progress: Listener = lambda _: None, announce: Listener = lambda _: None) -> None:
        self._listeners: dict[str, Any] = {"progress": progress, "announce": announce}
        self._worker: Worker | None = None

    def __enter__(self) -> "Checker":
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker:
            self._worker.close()

    def check(
        self,
        target: str | os.PathLike[str],
        *,
        revision: str | None = None,
        subfolder: str | None = None,
        select: Iterable[str] = (),
        ignore: Iterable[str] = (),
        strict: bool = False,
        config: str | os.PathLike[str] | bool = True,
        **reach: Any,
    ) -> Report:
        depth = Depth.of(**self._listeners | reach)
        place = parse_target(os.fspath(target), revision, subfolder)
        if isinstance(config, bool):
            stored = settings.discover(place.folder) if config else Settings()
        else:
            stored = settings.read(Path(config))
        chosen = stored.overridden(split_names(select), split_names(ignore), strict)
        _check_selection(expand(split_names(select)), depth)
        if depth.tier is not Tier.STATIC and not self._worker:
            from repolint.runtime import worker

            worker.require_runtime(f"--{depth.tier}")
            self._worker = worker.Worker()
        try:
            return judge(place, open_source(place), chosen, depth, self._worker)
        except ReadError as error:
            return unread(place.typed, str(error), bool(place.folder))
        except UsageError:
            raise
        except Exception as error:
            if os.environ.get("REPOLINT_DEBUG"):
                raise
            return unread(place.typed, crash_note(error), bool(place.folder))


def _check_selection(selected: frozenset[str], depth: Depth) -> None:
    """A selection of which no rule can run would pass any repo."""
    tiers = {all_rules()[name].tier for name in selected}
    if tiers and tiers.isdisjoint(depth.tiers):
        raise UsageError(f"the selected rules run only with --{min(tiers)}")


def unread(target: str, reason: str, is_folder: bool = False) -> Report:
    """The report on a target that could not be looked at."""
    skip = Skip("the whole repo", redacted(reason))
    return Report(target=target, verdict=Verdict.INCOMPLETE, source="folder" if is_folder else "hub", skipped=(skip,))


def judge(target: Target, source: Source, chosen: Settings, depth: Depth, worker: "Worker | None") -> Report:
    repo = Repo(Subfolder(source, target.subfolder) if target.subfolder else source, chosen.library)
    repo.prefetch()
    outcome = Outcome()
    run_rules(repo, chosen, Tier.STATIC, outcome)
    measured: dict[str, Any] = {}
    if worker and depth.tier is not Tier.STATIC:
        from repolint.tiers import RealLoad

        measured = RealLoad(repo, target, chosen, depth, worker, outcome).run()
    _note_withheld(repo, source, outcome)
    name = target.repo_id or target.typed
    findings = tuple(to_finding(item, repo, name, target.subfolder) for item in outcome.raised)
    failing = (Severity.ERROR, Severity.WARNING) if chosen.strict else (Severity.ERROR,)
    verdict = Verdict.INCOMPLETE if outcome.troubles else Verdict.PASS
    skipped = dict.fromkeys([*outcome.troubles, *outcome.skipped])
    return Report(
        target=target.typed,
        verdict=Verdict.FAIL if any(finding.severity in failing for finding in findings) else verdict,
        source="folder" if target.folder else "hub",
        kind=repo.kind.value,
        revision=source.revision,
        class_name=_class_name(repo),
        config=chosen.origin,
        findings=findings,
        skipped=tuple(replace(skip, what=redacted(skip.what), reason=redacted(skip.reason)) for skip in skipped),
        suppressed=tuple(
            Suppressed(rule=item.rule.name, path=item.place.path, reason=why) for item, why in outcome.suppressed
        ),
        loads=load_grid(repo, [*outcome.raised, *(item for item, _ in outcome.suppressed)]),
        bytes_read=repo.files.bytes_read,
        bytes_total=repo.files.size(*repo.files),
        catalog={library: catalog.version(library) for library in ("diffusers", "transformers")},
        tier=depth.tier.value,
        **measured,
    )


def _note_withheld(repo: Repo, source: Source, outcome: Outcome) -> None:
    """Offline, a pass needs one whole load in the cache, and an error needs the repo's full listing."""
    withheld = repo.files.withheld
    for reason in dict.fromkeys(withheld.values()):
        skip = Skip(listed(sorted(path for path in withheld if withheld[path] == reason)), reason)
        whole = any(not plan.fetched & withheld.keys() for plan in repo.plans.offered)
        (outcome.skipped if whole else outcome.troubles).append(skip)
    if not getattr(source, "knows_every_name", True):
        reason = "offline mode is on, and the cache may hold only part of the repo"
        outcome.skipped.append(Skip("files that are not in the cache", reason))
        for position, item in enumerate(outcome.raised):
            if item.severity is Severity.ERROR:
                outcome.raised[position] = item._replace(severity=Severity.WARNING)
                outcome.troubles.append(Skip(f"whether {item.rule.name} holds for the whole repo", reason))


def _class_name(repo: Repo) -> str | None:
    config = repo.pipeline.index if repo.pipeline else next((part.config for part in repo.plans.models), None)
    if config is None:
        return None
    places: list[tuple[str | int, ...]] = [("_class_name",), ("_class_name", 1), ("architectures", 0), ("peft_type",)]
    return next((redacted(name)[:100] for keys in places if (name := config.string(*keys))), None)
