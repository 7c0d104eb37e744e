"""`--format json`, as schema.json describes it."""

import json
from collections.abc import Sequence
from typing import Any

from repolint.report import Report
from repolint.version import __version__

SCHEMA = 1


def render_json(reports: Sequence[Report], **more: Any) -> str:
    document = {"schema": SCHEMA, "repolint": __version__, "reports": [report.to_dict() for report in reports], **more}
    return dumped(document)


def dumped(document: dict[str, Any]) -> str:
    # The escape means the same to a parser, and GitHub's runner sees no command in it.
    return json.dumps(document, indent=2).replace("##[", r"#\u0023[") + "\n"
