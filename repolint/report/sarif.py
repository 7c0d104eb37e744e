"""`--format sarif`: SARIF 2.1.0, within the limits of GitHub's code scanning."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from repolint import rulebook
from repolint.report import Report
from repolint.report.json import dumped
from repolint.report.places import details, workspace_path
from repolint.report.plain import plain
from repolint.report.rules import explanation
from repolint.version import __version__
from repolint.vocabulary import Finding, Severity, Verdict

SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.INFO: "note"}
MOST_RESULTS = 5000  # GitHub keeps no more
LONGEST_TEXT = 1000


def render_sarif(reports: Sequence[Report]) -> str:
    found = [(report, finding) for report in reports for finding in report.findings]
    found.sort(key=lambda pair: list(Severity).index(pair[1].severity))
    names = sorted({finding.rule for _, finding in found[:MOST_RESULTS]})
    seen: Counter[str] = Counter()
    notes = [
        {
            "level": "error" if report.verdict is Verdict.INCOMPLETE else "note",
            "message": _message([f"{report.target}: not checked: {skip.what}: {skip.reason}"]),
        }
        for report in reports
        for skip in report.skipped
    ][:MOST_RESULTS]
    if len(found) > MOST_RESULTS:
        notes.append({"level": "warning", "message": _message([f"{len(found) - MOST_RESULTS} findings are left out"])})
    run = {
        "tool": {"driver": {"name": "repolint", "version": __version__, "rules": [_rule(name) for name in names]}},
        "invocations": [
            {
                "executionSuccessful": all(report.verdict is not Verdict.INCOMPLETE for report in reports),
                "toolExecutionNotifications": notes,
            }
        ],
        "columnKind": "unicodeCodePoints",
        "results": [
            _result(report, finding, names.index(finding.rule), seen) for report, finding in found[:MOST_RESULTS]
        ],
    }
    return dumped({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(name: str) -> dict[str, Any]:
    rule, text = rulebook.all_rules()[name], explanation(name).partition("\n\n")[2]
    return {
        "id": name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": " ".join(text.partition("\n\n")[0].split())[:LONGEST_TEXT]},
        "help": {"text": text, "markdown": text},
        "defaultConfiguration": {"level": LEVELS[rule.severity]},
        "properties": {"tags": [rule.family]},
    }


def _result(report: Report, finding: Finding, index: int, seen: Counter[str]) -> dict[str, Any]:
    path = workspace_path(report, finding) or finding.path
    # Without the line or the wording, so that an alert outlives edits above it and later releases of repolint.
    owner = "" if workspace_path(report, finding) else report.target.partition("@")[0]
    identity = "\0".join([owner, path, finding.rule, finding.component or ""])
    seen[identity] += 1
    digest = hashlib.sha256(identity.encode(errors="backslashreplace")).hexdigest()[:16]
    region = {"startLine": finding.line or 1}
    if finding.line and finding.column:
        region |= {
            "startColumn": finding.column,
            "endLine": finding.line,
            "endColumn": finding.column + (finding.length or 1),
        }
    uri = quote(path, errors="backslashreplace")
    return {
        "ruleId": finding.rule,
        "ruleIndex": index,
        "level": LEVELS[finding.severity],
        "message": _message([*([f"in {report.target}"] if owner else []), *details(finding)]),
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
        "partialFingerprints": {"primaryLocationLineHash": f"{digest}:{seen[identity]}"},
    }


def _message(lines: list[str]) -> dict[str, str]:
    """In a message, square brackets make a link and braces a placeholder."""
    text = "\n".join(plain(line[:LONGEST_TEXT]) for line in lines)
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", re.sub(r"[\\\[\]]", r"\\\g<0>", text))}
