"""Runs the steps of action.yml as a runner would."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tests.support.fixtures import fixture
from tests.support.hub import HUB
from tests.support.hub_writes import WRITE_TOKEN

pytestmark = [
    pytest.mark.installs,
    pytest.mark.xdist_group("action"),
    pytest.mark.skipif(os.name == "nt", reason="needs bash"),
]
ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = {step["id"]: step for step in ACTION["runs"]["steps"]}


def run_step(name, inputs, steps, workspace, temp):
    def evaluate(text):
        scope, *keys = re.fullmatch(r"\$\{\{ (\S+) \}\}", text)[1].split(".")
        return (
            inputs.get(keys[0], ACTION["inputs"][keys[0]]["default"]) if scope == "inputs" else steps[keys[0]][keys[2]]
        )

    files = {
        variable: temp / f"{name}-{variable}"
        for variable in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "GITHUB_ENV", "GITHUB_PATH")
    }
    for file in files.values():
        file.write_text("")
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | files
    env |= {"GITHUB_ACTION_PATH": ROOT, "RUNNER_TEMP": temp, "GITHUB_WORKSPACE": workspace, "GITHUB_ACTIONS": "true"}
    env |= {key: evaluate(value) for key, value in STEPS[name]["env"].items()}
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", STEPS[name]["run"]]
    done = subprocess.run(command, cwd=workspace, env=env, capture_output=True, text=True)
    assert files["GITHUB_ENV"].read_text() == files["GITHUB_PATH"].read_text() == ""
    outputs = dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines())
    return SimpleNamespace(
        status=done.returncode,
        log=done.stdout + done.stderr,
        outputs=outputs,
        summary=files["GITHUB_STEP_SUMMARY"].read_text(),
    )


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    temp = tmp_path_factory.mktemp("runner")
    done = run_step("install", {}, {"python": {"python-path": sys.executable}}, temp, temp)
    assert done.status == 0, done.log
    return done.outputs


@pytest.fixture
def act(installed, tmp_path):
    def run(repo, **inputs):
        workspace = repo.write(tmp_path / "workspace" / "model").parent
        (workspace / "repolint.py").write_text("raise SystemExit('the workspace was imported')")
        inputs = {name.replace("_", "-"): value for name, value in ({"target": "model"} | inputs).items()}
        return run_step("check", inputs, {"install": installed}, workspace, tmp_path)

    return run


def test_static_tier_installs_no_torch(installed):
    assert subprocess.run([installed["python"], "-c", "import torch"], capture_output=True).returncode


def test_broken_repo_gives_annotations_summary_sarif_and_outputs(act):
    done = act(fixture("llama-sharded").without("model-00002-of-00002.safetensors"))
    assert (done.status, done.outputs["verdict"], done.outputs["errors"]) == (1, "fail", "1")
    assert done.outputs.keys() == ACTION["outputs"].keys()
    assert done.log.startswith("::error title=missing-shard,file=model/model.safetensors.index.json")
    assert "| model | FAILS |" in done.summary
    assert (
        json.loads(Path(done.outputs["sarif-file"]).read_text())["runs"][0]["results"][0]["ruleId"] == "missing-shard"
    )


def test_upload_on_a_pass(act):
    done = act(
        fixture("bert"), upload_to=(name := HUB.fresh_id()), token=WRITE_TOKEN, args="--commit-message 'Release 1'"
    )
    assert (done.status, done.outputs["commit"]) == (0, HUB.repos[name].branches["main"])
    assert WRITE_TOKEN not in done.log + done.summary


def test_inputs_never_reach_the_shell(act, tmp_path):
    assert not any("${{" in step.get("run", "") for step in STEPS.values())
    done = act(fixture("bert"), target="$(touch made); model", args="--ignore '`touch made`'")
    assert (done.status, (tmp_path / "workspace" / "made").exists()) == (2, False)
