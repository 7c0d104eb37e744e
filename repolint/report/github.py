"""`--format github`: workflow commands, which GitHub shows as annotations."""

from collections.abc import Sequence

from repolint.report import Report
from repolint.report.places import details, workspace_path
from repolint.report.plain import plain
from repolint.vocabulary import Severity, Verdict

LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.INFO: "notice"}
MOST_PER_LEVEL = 10  # GitHub drops the rest of a step's without a word
LONGEST_LINE = 1000


def render_github(reports: Sequence[Report], verbose: bool = False) -> str:
    commands: dict[str, list[str]] = {level: [] for level in LEVELS.values()}
    for report in reports:
        if report.verdict is Verdict.INCOMPLETE:
            reasons = [f"{skip.what}: {skip.reason}" for skip in report.skipped[:5]]
            commands["error"].append(command("error", reasons, title=f"{report.target}: the check is incomplete"))
        for finding in report.findings:
            if finding.severity is Severity.INFO and not verbose:
                continue
            level, file = LEVELS[finding.severity], workspace_path(report, finding)
            place = {"file": file, "line": finding.line, "col": finding.column} if file else {}
            lines = ([] if file else [f"{report.target}: {finding.path}"]) + details(finding)
            commands[level].append(command(level, lines, title=finding.rule, **place))
    shown = []
    for level, rows in commands.items():
        if len(rows) > MOST_PER_LEVEL:
            rest = f"{len(rows) - MOST_PER_LEVEL + 1} more of this level are in the full report"
            rows = [*rows[: MOST_PER_LEVEL - 1], command(level, [rest], title="repolint")]
        shown += rows
    return "".join(f"{row}\n" for row in shown)


def command(level: str, lines: Sequence[str], **properties: object) -> str:
    def escaped(text: str) -> str:
        return plain(text[:LONGEST_LINE]).replace("%", "%25")

    named = (
        f"{name}={escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
        if value
    )
    return f"::{level} {','.join(named)}::{'%0A'.join(map(escaped, lines))}"
