"""What an upload leaves behind on the Hub. These rules run under `repolint upload`."""

from collections.abc import Iterator

from repolint.paths import name_of
from repolint.repo.model import Repo
from repolint.vocabulary import Problem, Severity, rule


@rule(Severity.ERROR)
def stale_remote_weights(repo: Repo) -> Iterator[Problem]:
    """Old weights stay on the Hub, and the loader picks them over the ones being uploaded."""
    entries = repo.files.entries
    for used in repo.checkpoints():
        own = [path for path in (used.entry, *used.shards) if path in entries]
        if any(entries[path].uploaded for path in own):
            continue
        names = repo.plans.weight_names(used.part)
        fresh = [path for path, name in names.items() if name.variant == used.variant and entries[path].uploaded]
        if fresh:
            import shlex

            stems = {f"{path.partition('-0')[0]}-*.{used.format}" if "-of-" in path else path for path in own}
            doomed = sorted(stems) if not any("-of-" in path for path in fresh) else list(dict.fromkeys(own))
            yield Problem(
                f"the Hub's old {name_of(used.entry)} stays, and the loader picks it over the new {name_of(fresh[0])}",
                at=used.entry,
                help="add " + " ".join(f"--delete {shlex.quote(repo.upload_path(path))}" for path in doomed[:6]),
                breaks=used.loads,
            )
