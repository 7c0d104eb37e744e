"""`repolint check` on a pattern or a list: progress, the summary, and Ctrl-C."""

import sys
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import click

from repolint import fleet
from repolint.api import Checker
from repolint.cli.options import Output
from repolint.cli.terminal import INTERRUPTED, StatusLine, emit, exit_status, text_renderer
from repolint.judging import unread
from repolint.report import Report
from repolint.report.plain import inert, plain
from repolint.report.tables import tally
from repolint.vocabulary import Severity, Verdict
from repolint.wording import count

BAR_WIDTH = 20
FEW = 4  # starting processes costs more than this many checks


@dataclass
class Summary:
    repos: list[str] = field(default_factory=list)
    rules: Counter[str] = field(default_factory=Counter)

    def add(self, report: Report) -> None:
        if report.verdict is not Verdict.PASS or report.warnings:
            self.repos.append(f"  {report.verdict.upper():<10}  {inert(plain(report.target))}: {tally(report, False)}")
        self.rules.update(
            {f"{item.severity}[{item.rule}]" for item in report.findings if item.severity is not Severity.INFO}
        )

    def __str__(self) -> str:
        rules = sorted(self.rules.items(), key=lambda pair: (not pair[0].startswith("error"), -pair[1], pair[0]))
        blocks = {
            "By repo:": self.repos,
            "By rule:": [f"  {count(number, 'repo'):>11}  {rule}" for rule, number in rules],
        }
        return "".join("\n".join([title, *lines, "\n"]) for title, lines in blocks.items() if lines)


def check_fleet(targets: Sequence[str], shard: str | None, options: dict[str, Any], output: Output) -> int:
    """Prints the reports and returns the exit status."""
    is_streamed = output.form == "text" and output.file is None
    renderer, summary, status = text_renderer(output.verbose), Summary(), StatusLine()
    kept: list[Report] = []
    with Checker(status.step, status.announce) as checker:
        place = {"revision", "subfolder", "staged", "cache"}
        checker.judge(None, **{name: value for name, value in options.items() if name not in place})  # wrong usage
        names, troubles = fleet.expanded(targets)
        names = fleet.share_of(names, shard)
        everything = [*(report.target for report in troubles), *names]
        try:
            with closing(_reports(checker, names, options)) as checked:
                for report in _with_progress(chain(troubles, checked), len(everything), status):
                    summary.add(report)
                    # Once printed, only its verdict is needed.
                    kept.append(Report(target="", source="", verdict=report.verdict) if is_streamed else report)
                    if is_streamed and (output.verbose or report.verdict is not Verdict.PASS or report.warnings):
                        emit(f"{renderer.report(report)}\n")
        except KeyboardInterrupt:
            click.echo(f"\ninterrupted after {len(kept):,} of {count(everything, 'target')}", err=True)
    left = [unread(name, "the check was interrupted") for name in everything[len(kept) :]]
    if is_streamed:
        emit(f"{summary}{renderer.summary([*kept, *left])}")
    else:
        output.write([*kept, *left])
    return INTERRUPTED if left else exit_status(kept)


def _reports(checker: Checker, names: list[str], options: dict[str, Any]) -> Generator[Report, None, None]:
    # The real loaders share one child, whose memory is the limit.
    if options["deep"] or options["smoke"] or len(names) <= FEW:
        return (fleet.check_one_of_many(checker, name, options) for name in names)
    return fleet.check_side_by_side(names, options)


def _with_progress(reports: Iterator[Report], total: int, status: StatusLine) -> Iterator[Report]:
    for done in range(total):
        bar = f"[{'#' * (BAR_WIDTH * done // total):<{BAR_WIDTH}}] " * sys.stderr.isatty()
        with status.about(f"{bar}{done:,} of {total:,}"):
            report = next(reports)
        yield report
