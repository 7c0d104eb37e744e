"""Refreshes the catalog from the installed libraries: python -m scripts.catalog [SECTION...] [--check]"""

import importlib
import json
import logging
import pkgutil
import warnings
from pathlib import Path
from typing import Any

import click

DATA = Path(__file__).parents[2] / "repolint" / "catalog" / "data"


def render(section: dict[str, Any]) -> str:
    """One table row a line, so that a refresh gives a readable diff."""

    def compact(value: Any) -> str:
        return json.dumps(value, sort_keys=True, separators=(",", ":"))

    def table(value: Any) -> str:
        if not isinstance(value, dict) or not value:
            return compact(value)
        return "{\n" + ",\n".join(f"{compact(key)}:{compact(row)}" for key, row in sorted(value.items())) + "\n}"

    return "{\n" + ",\n".join(f"{compact(name)}:{table(value)}" for name, value in section.items()) + "\n}\n"


@click.command()
@click.argument("sections", nargs=-1)
@click.option("--check", is_flag=True, help="Write nothing; fail if a section is out of date.")
@click.option("--without", multiple=True, metavar="SECTION", help="Leave this section out.")
def main(sections: tuple[str, ...], check: bool, without: tuple[str, ...]) -> None:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    modules = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    stale = []
    for name in sections or [name for name in modules if not name.startswith("_") and name not in without]:
        module = importlib.import_module(f"{__package__}.{name}")
        if not hasattr(module, "describe"):
            continue
        file, text = DATA / f"{name}.json", render(module.describe())
        if not check:
            file.write_text(text, encoding="utf-8", newline="\n")
            click.echo(f"wrote {file.name} ({len(text) // 1000} kB)")
        elif not file.exists() or file.read_text(encoding="utf-8") != text:
            stale.append(name)
    if stale:
        raise click.ClickException(f"out of date: {', '.join(stale)}. Run python -m scripts.catalog")


if __name__ == "__main__":
    main()
