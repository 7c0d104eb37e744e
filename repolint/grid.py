"""The grid of components by load, worked out from the plans and the errors."""

from collections.abc import Mapping, Sequence

from repolint.engine import Raised
from repolint.repo.model import Repo
from repolint.report import LoadSummary
from repolint.vocabulary import Load, Route, Severity


def load_grid(repo: Repo, raised: list[Raised]) -> tuple[LoadSummary, ...]:
    if repo.pipeline and repo.pipeline.export_format:
        return ()
    errors = [
        item for item in raised if item.severity is Severity.ERROR and item.problem.breaks and not item.problem.consumer
    ]
    names = [component.name for component in repo.pipeline.components] if repo.pipeline else []
    names += [part.name for part in repo.parts]
    names += [name for item in errors if item.component or repo.pipeline for name in _breaks(item)]
    columns = []
    for plan in repo.plans.offered:
        if plan.load.route is Route.HUB:
            cells = {name: _cell(repo, name, plan.load.variant, errors) for name in names}
            size = repo.files.size(*plan.fetched)
            columns.append(LoadSummary(variant=plan.load.variant, components=cells, download_bytes=size))
    return tuple(columns)


def _breaks(item: Raised) -> Mapping[str, Sequence[Load | str]]:
    return item.problem.spread or {item.component or "pipeline": item.problem.breaks}


def _cell(repo: Repo, name: str, variant: str | None, errors: list[Raised]) -> str:
    breaks = [load for item in errors for load in _breaks(item).get(name, ())]
    failing = [
        route for route in Route if any(isinstance(load, str) or load == Load(variant, route) for load in breaks)
    ]
    if failing:
        return "fails" if len(failing) == len(Route) else f"fails-from-{failing[0]}"
    picks = repo.plans[Load(variant, Route.FOLDER)].picks.values()
    return "uses-default" if any(pick.part.name == name and pick.variant != variant for pick in picks) else "ok"
