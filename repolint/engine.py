"""Runs the rules on a repo and turns their problems into findings."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from repolint.paths import join
from repolint.repo.model import Repo
from repolint.rulebook import all_rules, expand
from repolint.settings import Settings
from repolint.vocabulary import Finding, Load, Location, Problem, ReadError, Route, Rule, Severity, Skip, Tier
from repolint.wording import redacted

MOST_EVIDENCE = 50
LONGEST_SENTENCE = 500
LINE_WINDOW = 200


class Raised(NamedTuple):
    rule: Rule
    problem: Problem
    place: Location
    severity: Severity
    component: str | None
    scope: str  # the component's folder


@dataclass
class Outcome:
    raised: list[Raised] = field(default_factory=list)
    suppressed: list[tuple[Raised, str]] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    troubles: list[Skip] = field(default_factory=list)  # the skips that make a report incomplete


def run_rules(repo: Repo, settings: Settings, tier: Tier, outcome: Outcome) -> None:
    """Adds one tier's findings to the outcome."""
    raised: list[Raised] = []
    blocked: dict[str, list[str]] = {}
    for rule in all_rules().values():
        if rule.tier is not tier or (settings.select is not None and rule.name not in settings.select):
            continue
        try:
            for result in rule.check(repo):
                if isinstance(result, Skip):
                    outcome.skipped.append(result)
                else:
                    raised.append(_placed(repo, rule, result))
        except ReadError as error:
            blocked.setdefault(str(error), []).append(rule.name)
        except Exception as error:
            if os.environ.get("REPOLINT_DEBUG"):
                raise
            blocked.setdefault(crash_note(error), []).append(rule.name)
    for reason, names in blocked.items():
        if names := [name for name in names if name not in settings.ignore]:
            what = f"rule {names[0]}" if len(names) == 1 else f"{len(names)} rules"
            outcome.troubles.append(Skip(what, reason))
    for item in _causes(raised):
        if reason_given := settings.suppression(item.rule.name, item.place.path):
            outcome.suppressed.append((item, reason_given))
        else:
            outcome.raised.append(item._replace(severity=settings.severity.get(item.rule.name, item.severity)))
    outcome.raised.sort(key=lambda item: (list(Severity).index(item.severity), item.place.path, item.place.line or 0))


def crash_note(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    return f"repolint crashed ({type(error).__name__}), which is our bug; REPOLINT_DEBUG=1 shows where"


def _placed(repo: Repo, rule: Rule, problem: Problem) -> Raised:
    place = Location(problem.at) if isinstance(problem.at, str) else problem.at
    part = repo.part_at(place.path)
    component, scope = (part.name, part.folder) if part else (None, "")
    if problem.component:
        named = next((part for part in repo.parts if part.name == problem.component), None)
        component, scope = problem.component, named.folder if named else problem.component
    is_advice = problem.consumer is not None and problem.consumer not in repo.consumers
    return Raised(
        rule, problem, place, Severity.INFO if is_advice else problem.severity or rule.severity, component, scope
    )


def _causes(raised: list[Raised]) -> list[Raised]:
    """Drops repeats, and what only follows from an error that another rule reports."""
    errors = {(item.rule.name, item.scope) for item in raised if item.severity is Severity.ERROR}
    causes = {item.rule.name: expand(item.rule.unless) - {item.rule.name} for item in raised}
    kept: dict[tuple[str, str, int | None, str], Raised] = {}
    for item in raised:
        if not any((cause, item.scope) in errors for cause in causes[item.rule.name]):
            key = (item.rule.name, item.place.path, item.place.line, item.problem.message)
            if twin := kept.get(key):
                breaks = [*twin.problem.breaks, *item.problem.breaks]
                item = twin._replace(problem=twin.problem._replace(breaks=breaks))
            kept[key] = item
    return list(kept.values())


def to_finding(item: Raised, repo: Repo, name: str, subfolder: str) -> Finding:
    """`name` is what a user would pass to `from_pretrained`."""
    place, problem = item.place, item.problem
    entry = repo.files.entries.get(place.path)
    quotable = not (entry and entry.outside)
    evidence = list(problem.evidence[:MOST_EVIDENCE]) if quotable else []
    if len(problem.evidence) > MOST_EVIDENCE and quotable:
        evidence.append(f"and {len(problem.evidence) - MOST_EVIDENCE:,} more")
    line = redacted(place.text) if place.text is not None and quotable else None
    return Finding(
        rule=item.rule.name,
        severity=item.severity,
        path=join(subfolder, place.path).rstrip("/") or ".",
        message=_clipped(problem.message),
        help=_clipped(problem.help),
        line=place.line,
        column=place.column,
        length=place.length if place.column else None,
        source_line=line if line is None or len(line) <= LINE_WINDOW else None,
        evidence=tuple(map(_clipped, evidence)),
        breaks=tuple(map(redacted, _calls(problem.breaks, name, subfolder))),
        component=item.component,
        consumer=problem.consumer,
        fixable=bool(problem.fix),
    )


def _clipped(text: str) -> str:
    text = redacted(text)
    return text if len(text) <= LONGEST_SENTENCE else f"{text[: LONGEST_SENTENCE - 1]}…"


def _calls(breaks: Sequence[Load | str], name: str, subfolder: str) -> list[str]:
    calls = []
    for load in breaks:
        if isinstance(load, str):
            calls.append(load)
            continue
        options = {"subfolder": subfolder or None, "variant": load.variant}
        arguments = [f'"{name}"', *(f'{key}="{value}"' for key, value in options.items() if value)]
        if load.use_safetensors is not None:
            arguments.append(f"use_safetensors={load.use_safetensors}")
        both = all(load._replace(route=route) in breaks for route in Route)
        route = "" if both else ", from the Hub" if load.route is Route.HUB else ", from a folder"
        calls.append(f"from_pretrained({', '.join(arguments)}){route}")
    return list(dict.fromkeys(calls))
