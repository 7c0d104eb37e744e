"""Turns a tiny saved repo into a fixture: python -m scripts.describe_fixture FOLDER USAGE > fixtures/NAME.toml"""

import json
from pathlib import Path

import click

from repolint.repo.files import Files
from repolint.sources.folder import Folder

LONG_FILE_LINES = 120


def compact(path: str, text: str) -> str:
    """Gives a long JSON file, such as a vocabulary, one line for each top-level key."""
    if not path.endswith(".json") or text.count("\n") < LONG_FILE_LINES:
        return text
    rows = [f"  {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in json.loads(text).items()]
    return "{\n" + ",\n".join(rows) + "\n}\n"


def describe(folder: Path, usage: str) -> str:
    files = Files(Folder(folder))
    texts, tensors = ["[files]"], []
    for path in files:
        if path.endswith(".safetensors") and (weights := files.weights(path)):
            tensors += ["", f"[tensors.{json.dumps(path)}]"]
            for name, (dtype, shape) in sorted((weights.tensors or {}).items()):
                tensors.append(f'{json.dumps(name)} = "{dtype} {"x".join(map(str, shape))}"')
        else:
            text = compact(path, (folder / path).read_text(encoding="utf-8"))
            texts.append(f"{json.dumps(path)} = '''\n{text}'''")
    return "\n".join([f'usage = "{usage}"', "", *texts, *tensors]) + "\n"


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("usage")
def main(folder: Path, usage: str) -> None:
    click.echo(describe(folder, usage), nl=False)


if __name__ == "__main__":
    main()
