"""Installs the project without torch, outside the checkout, and uses it: python -m scripts.check_install"""

import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
BIN = "Scripts" if os.name == "nt" else "bin"
CONFIG = '{"model_type": "bert", "architectures": ["BertModel"],}'


def use(scratch: Path) -> None:
    command = scratch / "env" / BIN / "repolint"
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    checked = subprocess.run([command, "check", "model", "--format", "json"], cwd=scratch, env=env, capture_output=True)
    rules = {finding["rule"] for finding in json.loads(checked.stdout)["reports"][0]["findings"]}
    explained = subprocess.check_output([command, "explain", "invalid-json"], cwd=scratch, env=env, text=True)
    if checked.returncode != 1 or "invalid-json" not in rules or "Remedy" not in explained:
        sys.exit(f"the installed repolint misbehaves: exit status {checked.returncode}, rules {rules}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (scratch / "model").mkdir()
        (scratch / "model" / "config.json").write_text(CONFIG)
        (scratch / "model" / "model.safetensors").touch()
        venv.create(scratch / "env", with_pip=True)
        pip: list[str | Path] = [scratch / "env" / BIN / "python", "-m", "pip", "--quiet"]
        subprocess.check_call([*pip, "wheel", "--no-deps", "--wheel-dir", scratch, ROOT])
        for origin, requirement in (("a wheel", next(scratch.glob("*.whl"))), ("a git URL", f"git+{ROOT.as_uri()}")):
            subprocess.check_call([*pip, "install", str(requirement)])
            use(scratch)
            print(f"installed from {origin}, it runs")
            subprocess.check_call([*pip, "uninstall", "--yes", "repolint"])


if __name__ == "__main__":
    main()
