"""Where a finding is, as GitHub wants to hear it."""

import os
from pathlib import Path

from repolint.report import Report
from repolint.vocabulary import Finding


def workspace_path(report: Report, finding: Finding) -> str | None:
    """Relative to the working folder; None for a Hub repo, or a folder outside it."""
    if report.source not in ("folder", "index"):
        return None
    path = Path(os.path.abspath(os.path.join(os.path.expanduser(report.target), finding.path)))
    return path.relative_to(Path.cwd()).as_posix() if path.is_relative_to(Path.cwd()) else None


def details(finding: Finding, most: int = 5) -> list[str]:
    breaks = [f"breaks: {call}" for call in finding.breaks[:most]]
    return [finding.message, *finding.evidence[:most], *breaks, f"help: {finding.help}"]
