"""Takes a repo that the static rules have seen to the real libraries."""

from pathlib import Path
from typing import Any

from repolint import limits
from repolint.catalog import Role
from repolint.engine import Outcome, Raised
from repolint.repo.checkpoint import Checkpoint
from repolint.repo.lora import loras
from repolint.repo.model import Repo
from repolint.repo.part import Part
from repolint.report import Memory
from repolint.request import Depth
from repolint.runtime.facts import recorded, versions
from repolint.runtime.job import About, Job, Subject
from repolint.runtime.staging import ALREADY_BROKEN, Staging, describe
from repolint.runtime.worker import Bounds, Worker
from repolint.sources.target import HUB_ID, Target, open_source, parse_target
from repolint.vocabulary import Load, ReadError, Severity, Skip, TargetNotFound


def ask_libraries(repo: Repo, outcome: Outcome, depth: Depth, worker: Worker) -> None:
    """Records the child's facts on the repo, and what it could not check on the outcome."""
    seen = [*outcome.raised, *(item for item, _ in outcome.suppressed)]
    errors = [
        item for item in seen if (item.problem.severity or item.rule.severity) is Severity.ERROR and item.problem.breaks
    ]
    staging = Staging(repo, depth.trust_remote_code, lambda part, checkpoint: _breaks(errors, part, checkpoint))
    with worker.folder() as folder:
        try:
            subject = staging.subject(Path(folder) / "repo")
        except ReadError as error:
            outcome.troubles.append(Skip("the real load", str(error)))
            return
        subject.whole &= not errors or all(_is_of_one_variant(repo, item) for item in errors)
        broken = {item.place.path for item in errors}
        offered = [lora.path for lora in loras(repo) if lora.is_offered and lora.path not in broken]
        subject.loras = [describe(repo, path, [path]) for path in offered]
        outcome.skipped += staging.skipped
        if not subject.pieces and not subject.loras:
            reason = ALREADY_BROKEN if errors else f"no library here loads a repo of the kind {repo.kind}"
            outcome.skipped += [] if staging.skipped else [Skip("the real load", reason)]
            return
        _add_bases(repo, subject, Path(folder), depth, outcome)
        job = Job(subject, depth.trust_remote_code, depth.max_memory)
        bounds = Bounds(depth.timeout or limits.DEEP_SECONDS, depth.memory_cap or limits.DEEP_MEMORY)
        facts = worker.run(job, bounds, depth.progress)
    recorded(repo).extend(facts)
    outcome.skipped += [Skip(fact.part, fact.text) for fact in facts if fact.about is About.SKIP]
    outcome.troubles += [Skip(fact.part, fact.text) for fact in facts if fact.about is About.TROUBLE]


def measurements(repo: Repo) -> dict[str, Any]:
    """The fields of a report that come from the child."""
    memory = tuple(Memory(component=fact.part, **fact.data) for fact in recorded(repo) if fact.about is About.MEMORY)
    return {"memory": memory, "libraries": versions(repo)}


def _breaks(errors: list[Raised], part: Part, checkpoint: Checkpoint | None) -> bool:
    """Whether a static error breaks one checkpoint of a part or, given none, a part that has no weights."""
    for item in errors:
        breaks = item.problem.spread.get(part.name, item.problem.breaks if item.component == part.name else ())
        variants = {load.variant for load in breaks if isinstance(load, Load)}
        if checkpoint and any(load.variant in variants for load in checkpoint.loads):
            return True
        if checkpoint is None and breaks and not part.stems:
            return True
    return False


def _is_of_one_variant(repo: Repo, error: Raised) -> bool:
    """Then some other load is sound, and the pieces can be put together from that."""
    loads = {load for load in error.problem.breaks if isinstance(load, Load)}
    return bool(loads) and not loads >= set(repo.loads)


def _add_bases(repo: Repo, subject: Subject, folder: Path, depth: Depth, outcome: Outcome) -> None:
    adapters = {part.name: part for part in repo.parts_of(Role.ADAPTER)}
    wanted = {weights.entry: _base_of(repo, None, depth) for weights in subject.loras}
    for piece in subject.pieces:
        if piece.role is Role.ADAPTER:
            wanted[piece.weights[0].entry] = _base_of(repo, adapters[piece.name], depth)
    staged: dict[Target, Subject | str] = {}
    for entry, target in wanted.items():
        if target is None:
            outcome.skipped.append(
                Skip(f"{entry} against its base", "the repo names no base on the Hub; give one with --base")
            )
            continue
        if target not in staged:
            depth.progress(f"reading the base {target.typed}")
            staged[target] = _stage_base(target, folder / f"base{len(staged)}", depth)
        if isinstance(base := staged[target], str):
            outcome.skipped.append(Skip(f"{entry} against {target.typed}", base))
        else:
            subject.bases[entry] = base


def _base_of(repo: Repo, adapter: Part | None, depth: Depth) -> Target | None:
    """A repo may name a Hub repo as its base. Only the user may name a folder."""
    if depth.base:
        return parse_target(depth.base)
    config = adapter.config if adapter else None
    names = [(config and config.string("base_model_name_or_path")) or "", *repo.card.strings("base_model")]
    name = next((name for name in names if HUB_ID.fullmatch(name) and "@" not in name), None)
    return Target(name, None, name, config.string("revision") if config else None) if name else None


def _stage_base(target: Target, root: Path, depth: Depth) -> Subject | str:
    """The base, or why it is out of reach."""
    try:
        base = Repo(open_source(target))
        base.prefetch()
        staging = Staging(base, depth.trust_remote_code)
        subject = staging.subject(root, target.typed)
    except (ReadError, TargetNotFound) as error:
        if depth.base and isinstance(error, TargetNotFound):
            raise
        return f"the base is out of reach: {error}"
    return (
        staging.skipped[0].reason.replace("the repo's", "the base's")
        if staging.skipped and not subject.whole
        else subject
    )
