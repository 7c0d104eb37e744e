"""The `repolint` command."""

import json

import click

from repolint.cli.action import github_action
from repolint.cli.check import check
from repolint.cli.fix import fix
from repolint.cli.terminal import Commands, emit
from repolint.cli.upload import upload
from repolint.report.rules import explanation, rule_list, rule_rows
from repolint.version import __version__


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="repolint", message="%(prog)s %(version)s")
def main() -> None:
    """Checks that a Hugging Face model repo will load, and load as the model that was meant."""


for command in (check, fix, upload, github_action):
    main.add_command(command)


@main.command()
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True)
def rules(form: str) -> None:
    """List the rules, by family."""
    emit(rule_list() if form == "text" else json.dumps({"rules": rule_rows()}, indent=2) + "\n")


@main.command()
@click.argument("rule")
def explain(rule: str) -> None:
    """Say what a rule or family finds, and what to do about it."""
    emit(explanation(rule))
