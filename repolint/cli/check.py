"""`repolint check`."""

from pathlib import Path
from typing import Any

import click

from repolint import api
from repolint.cli.terminal import StatusLine, emit, exit_status, text_renderer
from repolint.report import Report
from repolint.report.json import render_json
from repolint.vocabulary import TargetNotFound, UsageError


@click.command()
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@click.option("--revision", help="The branch, tag or commit of a Hub repo.")
@click.option("--subfolder", help="Check the model in this folder of the target.")
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), help="Write the report to this file.")
@click.option("--select", multiple=True, metavar="RULES", help="Run only these rules or families.")
@click.option("--ignore", multiple=True, metavar="RULES", help="Hide the findings of these rules or families.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--config", type=click.Path(dir_okay=False), help="Use this config file.")
@click.option("--no-config", is_flag=True, help="Use no config file.")
@click.option("--deep", is_flag=True, help="Also ask the real loaders, without reading a weight.")
@click.option("--smoke", is_flag=True, help="Also load the weights and run, under each offload mode.")
@click.option("--device", help="For --smoke: auto (the default), simulated, cpu, cuda:0, mps, ...")
@click.option("--modes", multiple=True, metavar="MODES", help="For --smoke: run only these modes, and the baseline.")
@click.option("--variant", help="For --smoke: the variant to load.")
@click.option("--dtype", help="For --smoke: float32, float16 or bfloat16.")
@click.option("--trust-remote-code", is_flag=True, help="Let the real loaders run the repo's own code.")
@click.option("--base", metavar="TARGET", help="The model to hold an adapter or LoRA against.")
@click.option(
    "--max-memory", multiple=True, metavar="SIZE", help="Show the placement on a device this large; repeatable."
)
@click.option("--timeout", type=float, metavar="SECONDS", help="The time that the real loaders get for each target.")
@click.option("--memory-cap", metavar="SIZE", help="The memory that the real loaders may use.")
@click.option("-v", "--verbose", is_flag=True, help="Also show advice, all evidence and the load grid.")
def check(
    targets: tuple[str, ...],
    form: str,
    output: Path | None,
    config: str | None,
    no_config: bool,
    verbose: bool,
    **options: Any,
) -> None:
    """Check model repos.

    A TARGET is a folder (by default "."), org/model, org/model@revision, hf://org/model or a Hub URL.

    Exit status: 0 pass, 1 errors, 2 wrong usage or no such target, 3 incomplete.
    """
    if config and no_config:
        raise UsageError("--config and --no-config contradict each other")
    renderer = text_renderer(verbose, to_file=output is not None)
    streams = form == "text" and output is None
    reports: list[Report] = []
    status = StatusLine()
    with api.Checker(status.step, status.announce) as checker:
        for target in targets or (".",):
            try:
                with status.about(target):
                    report = checker.check(target, config=config or not no_config, **options)
            except TargetNotFound as error:
                if len(targets) < 2:
                    raise
                report = api.unread(target, str(error))
            if streams:
                emit(("\n" if reports else "") + renderer.report(report))
            reports.append(report)
    summary = f"\n{renderer.summary(reports)}" if len(reports) > 1 else ""
    if form == "json":
        emit(render_json(reports), output)
    else:
        emit(summary if streams else "\n".join(map(renderer.report, reports)) + summary, output)
    raise SystemExit(exit_status(reports))
