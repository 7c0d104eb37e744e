"""The child's facts, as rules see them."""

from repolint.repo.model import Repo, view
from repolint.runtime.job import About, Fact


@view
def recorded(repo: Repo) -> list[Fact]:
    """Empty until the child has run."""
    return []


def facts(repo: Repo, about: About) -> list[Fact]:
    return [fact for fact in recorded(repo) if fact.about is about]


def versions(repo: Repo) -> dict[str, str]:
    return {str(name): str(number) for fact in facts(repo, About.VERSIONS) for name, number in fact.data.items()}
