"""`--format json`, as schema.json describes it."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from repolint.report import Report
from repolint.version import __version__

SCHEMA = 1


def render_json(reports: Iterable[Report], **more: Any) -> str:
    return "".join(json_pieces(reports, **more))


def json_pieces(reports: Iterable[Report], **more: Any) -> Iterator[str]:
    """The document, a report at a time."""
    head, _, tail = dumped({"schema": SCHEMA, "repolint": __version__, "reports": [], **more}).partition("[]")
    yield f"{head}["
    for position, report in enumerate(reports):
        yield "," * bool(position) + f"\n{dumped(report.to_dict()).rstrip()}".replace("\n", "\n    ")
    yield f"\n  ]{tail}"


def dumped(document: dict[str, Any]) -> str:
    # The escape means the same to a parser, and GitHub's runner sees no command in it.
    return json.dumps(document, indent=2).replace("##[", r"#\u0023[") + "\n"
