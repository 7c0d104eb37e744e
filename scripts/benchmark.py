"""Times a check against a real load, whole process against whole process: python -m scripts.benchmark PIPELINE"""

import os
import statistics
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import click

LOAD = "import sys, diffusers; diffusers.DiffusionPipeline.from_pretrained(sys.argv[1])"
# An installed package has its bytecode. An editable one gets it in the round that warms up.
WITH_BYTECODE = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=WITH_BYTECODE)
    return time.perf_counter() - start


@click.command()
@click.argument("pipeline")
@click.option("--rounds", default=5, show_default=True)
def main(pipeline: str, rounds: int) -> None:
    """Runs the two in turn on a pipeline's folder, after one round to warm up, and prints the medians."""
    check = [str(Path(sysconfig.get_path("scripts")) / "repolint"), "check", pipeline]
    load = [sys.executable, "-c", LOAD, pipeline]
    times = [(seconds(check), seconds(load)) for _ in range(rounds + 1)][1:]
    ours, theirs = (statistics.median(column) for column in zip(*times, strict=True))
    click.echo(f"repolint check {ours:.3f} s, diffusers {theirs:.2f} s: {theirs / ours:.0f} times faster")


if __name__ == "__main__":
    main()
