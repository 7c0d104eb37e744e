"""`repolint github-action`: what action.yml runs. Its inputs come through the environment."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from repolint.cli.check import check, check_each, is_fleet
from repolint.cli.options import Output
from repolint.cli.terminal import emit, exit_status
from repolint.cli.upload import run_upload, upload, upload_status
from repolint.report import Report
from repolint.vocabulary import UsageError

VERDICT_OF_STATUS = {0: "pass", 1: "fail", 3: "incomplete"}


@click.command("github-action", hidden=True)
def github_action() -> None:
    from repolint.report.github import command
    from repolint.report.markdown import code

    targets = [line.strip() for line in _input("target").splitlines() if line.strip()] or ["."]
    arguments, commit, closing = _arguments(), "", ""
    if destination := _input("upload-to"):
        if len(targets) > 1:
            raise UsageError("upload-to takes one folder as its target")
        options = upload.make_context("upload", [*arguments, "--", targets[0], destination]).params
        output = Output.taken_from(options)
        done = run_upload(options)
        reports, status, commit, closing = (
            [done.report],
            upload_status(done),
            done.result.commit or "",
            done.to_dict()["message"],
        )
    else:
        options = check.make_context("check", arguments).params
        output = Output.taken_from(options)
        reports = _check([*targets, *options.pop("targets")], options)
        status, commit = exit_status(reports), (reports[0].revision or "") if len(reports) == 1 else ""
    emit(Output("github", None, output.verbose).render(reports))
    if closing:
        emit(command("error" if status else "notice", [closing], title="upload") + "\n")
    if output.file:
        output.write(reports)
    summary = Output("markdown", None, output.verbose).render(reports) + (
        f"\nUpload: {code(closing)}\n" if closing else ""
    )
    _append("GITHUB_STEP_SUMMARY", summary)
    sarif = Path(_input("sarif-file") or os.path.join(os.environ.get("RUNNER_TEMP", "."), "repolint.sarif"))
    Output("sarif", sarif, True).write(reports)
    _append("GITHUB_OUTPUT", _outputs(reports, commit, sarif))
    raise SystemExit(status)


def _check(targets: list[str], options: dict[str, Any]) -> list[Report]:
    from repolint.cli.fleet import Fleet

    if options["targets_from"] is not None:
        targets = [target for target in targets if target != "."]  # the input's default
    return list(Fleet(targets, options)) if is_fleet(targets, options) else check_each(targets, options)


def _input(name: str) -> str:
    value = os.environ.get(f"REPOLINT_{name.upper().replace('-', '_')}", "").strip()
    if name not in ("target", "args") and not value.isprintable():
        raise UsageError(f"the input {name} must be one line")
    return value


def _is_on(name: str) -> bool:
    if (value := _input(name).lower()) not in ("", "true", "false"):
        raise UsageError(f"the input {name} must be true or false")
    return value == "true"


def _arguments() -> list[str]:
    if (tier := _input("tier") or "static") not in ("static", "deep", "smoke"):
        raise UsageError("the input tier must be static, deep or smoke")
    arguments = [] if tier == "static" else [f"--{tier}"]
    arguments += [f"--{name}" for name in ("strict", "trust-remote-code") if _is_on(name)]
    arguments += [f"--revision={revision}"] if (revision := _input("revision")) else []
    try:
        return arguments + shlex.split(_input("args"))
    except ValueError as error:
        raise UsageError(f"the input args cannot be split: {error}") from None


def _outputs(reports: Sequence[Report], commit: str, sarif: Path) -> str:
    values = {
        "verdict": VERDICT_OF_STATUS[exit_status(reports)],
        "errors": sum(len(report.errors) for report in reports),
        "warnings": sum(len(report.warnings) for report in reports),
        "commit": commit if commit.isalnum() else "",
        "sarif-file": sarif,
    }
    return "".join(f"{name}={value}\n" for name, value in values.items())


def _append(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with open(path, "a", encoding="utf-8", newline="\n") as file:
            file.write(text)
