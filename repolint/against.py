"""Opens what `--against` names, and finds which faults it has too."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from repolint.engine import Outcome, Raised, run_rules
from repolint.repo.comparison import Baseline
from repolint.repo.model import Repo
from repolint.settings import Settings
from repolint.sources.subfolder import Subfolder
from repolint.sources.target import Target, open_source, parse_target
from repolint.vocabulary import Finding, ReadError, Skip, Source, Tier, UsageError
from repolint.wording import listed

Opened = dict[tuple[Target, str], Source | ReadError]


def open_base(
    typed: str, target: Target, repo: Repo, library: str | None, opened: Opened, outcome: Outcome
) -> Baseline | None:
    """None for a base that cannot be read, which makes the outcome incomplete."""
    try:
        place, commit = _locate(typed, target)
        try:
            source = _open(place._replace(cached=target.cached), commit, opened)
            own = target.subfolder
            folder = place.subfolder or (own if any(path.startswith(f"{own}/") for path in source.files) else "")
            is_revision = folder == own and (bool(commit) or (bool(place.repo_id) and place.repo_id == target.repo_id))
            # The `library` setting speaks of the target, and so of no other repo.
            base = Baseline(Subfolder(source, folder) if folder else source, library if is_revision else None)
            base.name, base.is_revision = place.typed, is_revision
            base.consumers, base.places = repo.consumers, repo.places
            base.is_for_the_hub = not place.on_modelscope
            base.prefetch()
        except ReadError as error:
            outcome.troubles.append(Skip(f"the comparison with {place.typed}", str(error)))
            return None
    except UsageError as error:
        # Not TargetNotFound, which among several targets would be laid to the target.
        raise UsageError(f"--against: {error}") from None
    return base


def require_base(typed: str) -> None:
    """Raises for a BASE that would be wrong usage with any target."""
    try:
        if typed == "@" or not typed.startswith("@"):
            with suppress(ReadError):
                open_source(_locate(typed, Target(typed))[0])
    except UsageError as error:
        raise UsageError(f"--against: {error}") from None


def _locate(typed: str, target: Target) -> tuple[Target, str]:
    """Where the base is, and its git revision if it has one."""
    if typed.strip() in ("", "@"):
        raise UsageError("give a folder, a Hub repo or @REVISION")
    if not typed.startswith("@"):
        return parse_target(typed), ""
    if target.repo_id:
        return Target(typed, None, target.repo_id, typed[1:], on_modelscope=target.on_modelscope), ""
    return Target(typed, target.folder), typed[1:]


def _open(place: Target, commit: str, opened: Opened) -> Source:
    if (place, commit) not in opened:
        from repolint.sources.git_index import GitIndex

        opened.clear()  # with @REVISION each target has its own
        try:
            opened[place, commit] = GitIndex(place.folder, commit) if place.folder and commit else open_source(place)
        except ReadError as error:
            opened[place, commit] = error
    if isinstance(source := opened[place, commit], ReadError):
        raise source
    return source


def inheritance(repo: Repo, settings: Settings, outcome: Outcome) -> Callable[[Raised, Finding], Finding]:
    """Runs on the base the rules that found something, and returns what marks the findings that both have."""
    theirs = Outcome()
    if isinstance(base := repo.against, Baseline):
        rules = frozenset(item.rule.name for item in outcome.raised)
        run_rules(base, settings._replace(select=rules), Tier.STATIC, theirs)
        outcome.troubles += [Skip(f"{skip.what} on {base.name}", skip.reason) for skip in theirs.troubles]
        withheld = base.files.withheld
        for reason in dict.fromkeys(map(str, withheld.values())):
            paths = sorted(path for path, why in withheld.items() if str(why) == reason)
            notes = outcome.troubles if any(withheld[path].blocks for path in paths) else outcome.skipped
            notes.append(Skip(f"{listed(paths)} of {base.name}", reason))
    known = set(map(_identity, theirs.raised))
    return lambda item, finding: replace(finding, inherited=True) if _identity(item) in known else finding


def _identity(item: Raised) -> tuple[str, str, str]:
    return item.rule.name, item.place.path, item.problem.message
