"""`--to-safetensors`: writes a verified safetensors twin of each pickled checkpoint, and keeps the pickle."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from repolint import limits
from repolint.edits import Rename
from repolint.fix import disk, journal
from repolint.fix.disk import Refused
from repolint.loading import Choice
from repolint.paths import name_of
from repolint.repo.checkpoint import Checkpoint
from repolint.repo.model import Repo
from repolint.repo.repairs import index_of
from repolint.runtime.facts import About
from repolint.runtime.job import Conversion, Job
from repolint.runtime.staging import Staging
from repolint.runtime.worker import Bounds, Worker, machine_memory
from repolint.sources.folder import Folder
from repolint.wording import size


def pickled_checkpoints(repo: Repo) -> list[Checkpoint]:
    """Those without a safetensors twin. Shards count only once their index is there."""
    found = []
    for part in repo.plans.models:
        entries = {
            path: name for path, name in repo.plans.weight_names(part).items() if name.is_index or not name.shard
        }
        twinned = {name.variant for name in entries.values() if name.format == "safetensors"}
        for path, name in entries.items():
            if name.variant not in twinned:
                twinned.add(name.variant)
                found.append(repo.plans.checkpoint(part, Choice(path, name.is_index)))
    return found


def convert(root: Path, repo: Repo, checkpoint: Checkpoint, worker: Worker, progress: Callable[[str], None]) -> None:
    part, stems = checkpoint.part, checkpoint.part.stems
    assert stems is not None
    if checkpoint.absent or not checkpoint.shards:
        raise Refused("some of its shards are absent")
    stem = stems.file("safetensors", checkpoint.variant).removesuffix(".safetensors")
    total = len(checkpoint.shards)
    suffixes = [f"-{number:05}-of-{total:05}" for number in range(1, total + 1)] if checkpoint.sharded else [""]
    twins = [part.path(f"{stem}{suffix}.safetensors") for suffix in suffixes]
    for source, twin in zip(checkpoint.shards, twins, strict=True):
        disk.vet(root, Rename(twin, twin))
        partial = (root / twin).with_name(f".{name_of(twin)}{disk.PARTIAL}")
        partial.unlink(missing_ok=True)
        # A twin that an interrupted run left is verified, and never overwritten.
        exists = os.path.lexists(root / twin)
        if not exists and (needed := 2 * repo.files.size(source)) > (free := shutil.disk_usage(root).free):
            raise Refused(f"it may need {size(needed)} of free disk space, and there is {size(free)}")
        try:
            _ask(
                repo,
                Conversion(part.name, str(root / source), str(root / twin if exists else partial), exists),
                worker,
                progress,
            )
            if not exists:
                os.rename(partial, root / twin)
        finally:
            partial.unlink(missing_ok=True)
    if checkpoint.sharded:
        index = index_of(
            Repo(Folder(root)).files, part.path(stems.index_file("safetensors", checkpoint.variant)), twins
        )
        if not index:
            raise Refused("its shards hold the same tensor twice, or none")
        journal.apply(root, index)


def _ask(repo: Repo, conversion: Conversion, worker: Worker, progress: Callable[[str], None]) -> None:
    with worker.folder() as folder:
        job = Job(Staging(repo, trust_remote_code=False).subject(Path(folder)), conversion=conversion)
        facts = worker.run(
            job, Bounds(limits.SMOKE_SECONDS, int(machine_memory() * limits.SMOKE_MEMORY_SHARE)), progress
        )
    if not any(fact.about is About.CONVERTED for fact in facts):
        raise Refused(
            next((fact.text for fact in facts if fact.about is About.TROUBLE), "the child process gave no answer")
        )
