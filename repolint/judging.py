"""From a source to its report."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from repolint import catalog
from repolint.against import Opened, inheritance, open_base
from repolint.engine import Outcome, crash_note, run_rules, to_finding
from repolint.grid import load_grid
from repolint.loading.names import DIFFUSERS, PEFT, TRANSFORMERS
from repolint.paths import folder_of, join
from repolint.repo.kind import Kind, has_weights, is_checkpoint, nested_models
from repolint.repo.model import Repo
from repolint.report import Report, Suppressed
from repolint.report.outside import unquoted
from repolint.request import Depth
from repolint.rulebook import all_rules
from repolint.settings import Settings
from repolint.sources.subfolder import Subfolder
from repolint.sources.target import CREDENTIALS, MODELSCOPE, Target
from repolint.vocabulary import Finding, ReadError, Severity, Skip, Source, Tier, UsageError, Verdict
from repolint.wording import listed, redacted

if TYPE_CHECKING:
    from repolint.runtime.worker import Worker

HOLD_OTHERS = (Kind.COLLECTION, Kind.NOT_A_MODEL, Kind.WEIGHT_FILES, Kind.OTHER, Kind.TOKENIZER, Kind.GGUF, Kind.ONNX)
ABOUT_A_BARE_ROOT = frozenset(("not-a-model", "model-in-subfolder"))


@dataclass
class Judge:
    settings: Settings
    depth: Depth
    worker: "Worker | None" = None
    revise: Callable[[Finding], Finding] = lambda finding: finding
    against: str | None = None
    upload_folder: str = ""  # where in the repo an upload's files go
    opened: Opened = field(default_factory=dict)  # the bases of `against`

    def safely(self, target: Target, work: Callable[[], Report]) -> Report:
        """Turns trouble on our side into an incomplete report."""
        try:
            return work()
        except ReadError as error:
            return unread(target.typed, str(error), bool(target.folder))
        except UsageError:
            raise
        except Exception as error:
            if os.environ.get("REPOLINT_DEBUG"):
                raise
            return unread(target.typed, crash_note(error), bool(target.folder))

    def repo(self, target: Target, source: Source) -> Repo:
        repo = Repo(Subfolder(source, target.subfolder) if target.subfolder else source, self.settings.library)
        repo.places = (target.subfolder, self.upload_folder)
        repo.consumers = self.settings.consumers
        repo.is_for_the_hub = not target.on_modelscope
        return repo

    def one(self, target: Target, source: Source) -> Report:
        repo = self.repo(target, source)
        repo.prefetch()
        outcome = Outcome()
        if self.against is not None:
            repo.against = open_base(self.against, target, repo, self.settings.library, self.opened, outcome)
        run_rules(repo, self.settings, Tier.STATIC, outcome)
        measured: dict[str, Any] = {}
        if self.worker and self.depth.tier is not Tier.STATIC:
            from repolint.tiers import RealLoad

            measured = RealLoad(repo, target, self.settings, self.depth, self.worker, outcome).run()
        _note_withheld(repo, source, outcome)
        name = target.repo_id or target.typed
        mark = inheritance(repo, self.settings, outcome)
        if outcome.troubles:
            self.opened.clear()  # a source remembers its failed reads, and the next target deserves a new try
        findings = [self.revise(mark(item, to_finding(item, repo, name, target.subfolder))) for item in outcome.raised]
        failing = (Severity.ERROR, Severity.WARNING) if self.settings.strict else (Severity.ERROR,)
        verdict = Verdict.INCOMPLETE if outcome.troubles else Verdict.PASS
        skipped = dict.fromkeys([*outcome.troubles, *outcome.skipped])
        report = Report(
            target=target.typed,
            verdict=Verdict.FAIL if any(finding.severity in failing for finding in findings) else verdict,
            source=target.source,
            kind=repo.kind.value,
            revision=source.revision,
            class_name=_class_name(repo),
            config=self.settings.origin,
            findings=tuple(sorted(findings, key=lambda finding: list(Severity).index(finding.severity))),
            skipped=tuple(Skip(redacted(skip.what), redacted(skip.reason)) for skip in skipped),
            suppressed=tuple(
                Suppressed(rule=item.rule.name, path=join(target.subfolder, item.place.path), reason=why)
                for item, why in outcome.suppressed
            ),
            loads=load_grid(repo, [*outcome.raised, *(item for item, _ in outcome.suppressed)]),
            bytes_read=repo.files.bytes_read,
            bytes_total=repo.files.size(*repo.files),
            catalog={library: catalog.version(library) for library in ("diffusers", "transformers")},
            tier=self.depth.tier.value,
            against=self.against,
            consumers={name: _verdict_for(name, findings, verdict) for name in self.settings.consumers},
            **measured,
        )
        return unquoted(report, repo.files, *([repo.against.files] if repo.against else []))

    def all_models(self, target: Target, source: Source, only_under: Sequence[str] | None = None) -> Report:
        """For a gate, which must not pass a repo for keeping its models in subfolders, nor fail one that has none yet.

        `only_under` limits the subfolders to those that hold one of these paths.
        """
        root = self.repo(target, source)
        folders = [] if target.subfolder else _model_folders(root)
        if only_under is not None:
            folders = [folder for folder in folders if any(path.startswith(f"{folder}/") for path in only_under)]
        if root.kind not in HOLD_OTHERS:
            folders = [folder for folder in folders if folder == self.upload_folder]
        nested = [target._replace(subfolder=folder) for folder in folders]
        reports = [self.one(place, source) for place in nested if self.repo(place, source).kind is not Kind.NOT_A_MODEL]
        if root.kind not in (Kind.COLLECTION, Kind.NOT_A_MODEL):
            reports.insert(0, self.one(target, source))
        elif root.card.data or only_under is not None or not reports:
            # With a card it is a Hub repo, whose root must pass too. Without, it may be any project that holds models.
            is_hub_repo = bool(root.card.data) or only_under is not None
            select = (
                (self.settings.select or frozenset(all_rules())) - ABOUT_A_BARE_ROOT if is_hub_repo else frozenset()
            )
            bare = replace(self, settings=self.settings._replace(select=select), worker=None)
            reports.append(bare.one(target, source))
        return _merged(reports)


def unread(target: str, reason: str, is_folder: bool = False) -> Report:
    """The report on a target that could not be looked at."""
    skip = Skip("the whole repo", redacted(reason))
    source = "folder" if is_folder else "modelscope" if target.startswith(MODELSCOPE) else "hub"
    return Report(target=CREDENTIALS.sub(r"\1", target), verdict=Verdict.INCOMPLETE, source=source, skipped=(skip,))


def _verdict_for(consumer: str, findings: list[Finding], otherwise: Verdict) -> Verdict:
    """An error of no consumer's own counts against each."""
    errors = [finding for finding in findings if finding.severity is Severity.ERROR]
    return Verdict.FAIL if any(error.consumer in (None, consumer) for error in errors) else otherwise


def _worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=[Verdict.FAIL, Verdict.INCOMPLETE, Verdict.PASS].index)


def _model_folders(root: Repo) -> list[str]:
    files, own = root.files, {part.folder for part in root.parts}
    folders = nested_models(files)
    weighted = [
        folder
        for folder in sorted(files.folders - {""})
        if any(has_weights(files, folder, stems) for stems in (TRANSFORMERS, DIFFUSERS, PEFT))
    ]
    folders += [folder for folder in weighted if not any(f"{folder}/".startswith(f"{above}/") for above in folders)]
    return [
        folder
        for folder in folders
        if folder not in own and not is_checkpoint(f"{folder}/") and folder_of(folder) not in own - {""}
    ]


def _merged(reports: list[Report]) -> Report:
    first, *others = reports
    if not others:
        return first
    # The root's rules about files see the subfolders' files too.
    findings: dict[tuple[str, str, int | None, str], Finding] = {}
    for report in reports:
        known = {key[:2] for key in findings}
        findings |= {
            (item.rule, item.path, item.line, item.message): item
            for item in report.findings
            if (item.rule, item.path) not in known
        }
    models = [report for report in reports if report.kind not in (Kind.COLLECTION, Kind.NOT_A_MODEL)]
    lead = (
        models[0]
        if len(models) == 1
        else replace(first, kind=Kind.COLLECTION.value, class_name=None, loads=(), memory=())
    )
    return replace(
        lead,
        verdict=_worst(report.verdict for report in reports),
        consumers={name: _worst(report.consumers[name] for report in reports) for name in first.consumers},
        findings=tuple(sorted(findings.values(), key=lambda finding: list(Severity).index(finding.severity))),
        skipped=tuple(dict.fromkeys(skip for report in reports for skip in report.skipped)),
        suppressed=tuple(dict.fromkeys(item for report in reports for item in report.suppressed)),
        runs=tuple(run for report in reports for run in report.runs),
        bytes_read=sum(report.bytes_read for report in models or reports),
        bytes_total=max(sum(report.bytes_total for report in models), *(report.bytes_total for report in reports)),
    )


def _note_withheld(repo: Repo, source: Source, outcome: Outcome) -> None:
    """Offline, a pass needs one whole load in the cache, and an error needs the repo's full listing."""
    withheld = repo.files.withheld
    whole = any(not plan.fetched & withheld.keys() for plan in repo.plans.offered)
    for reason, blocks in dict.fromkeys((str(why), why.blocks) for why in withheld.values()):
        skip = Skip(listed(sorted(path for path, why in withheld.items() if str(why) == reason)), reason)
        (outcome.troubles if blocks and not whole else outcome.skipped).append(skip)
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
    places: list[tuple[str | int, ...]] = [("_class_name",), ("_class_name", 1), ("architectures", 0)]
    return next((redacted(name)[:100] for keys in places if (name := config.string(*keys))), None)
