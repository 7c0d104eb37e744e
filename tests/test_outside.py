"""What lies outside a repo: a path to it is never opened, and a link to it is followed but never quoted."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from repolint.repo.files import Files
from repolint.report.outside import unquoted
from repolint.sources.folder import Folder
from tests.rules.test_layouts import graph
from tests.sources.test_folder import link
from tests.support.checking import run_fix
from tests.support.fixtures import Fixture, fixture

INDEX = "model.safetensors.index.json"
WATCHED = """
import json, sys, repolint
touched = []
sys.addaudithook(lambda event, args: event in ("open", "os.scandir", "os.listdir") and touched.append(str(args[0])))
reports = [repolint.check(folder, config=False) for folder in sys.argv[1:]]
print(json.dumps([touched, [[item.rule for item in report.findings if item.severity != "info"] for report in reports]]))
"""


def leaving(away):
    """Repos that each name a file in the folder `away`."""
    sharded, weights = fixture("llama-sharded"), f"{away}/model.safetensors"
    tensor = next(iter(sharded.json(INDEX)["weight_map"]))
    return {
        "shard": sharded.with_json(INDEX, {f"weight_map/{tensor}": weights}),
        "weights": fixture("llama").with_json("config.json", transformers_weights=weights),
        "code": fixture("custom-model").with_json("config.json", {"auto_map/AutoConfig": f"{away}/head.Head"}),
        "module": fixture("sbert").with_json("modules.json", {"0/path": away}),
        "pooling": fixture("sbert").with_json("modules.json", {"1/path": away}),
        "component": fixture("custom-pipeline").with_json("model_index.json", unet=[f"../{away}/head", "Head"]),
        "pipeline": fixture("custom-pipeline").with_json("model_index.json", _class_name=[f"{away}/head", "Head"]),
        "subfolder": fixture("modular").with_json("modular_model_index.json", {"unet/2/subfolder": away}),
        "tokenizer": fixture("llama").with_json(
            "tokenizer_config.json", fast_tokenizer_files=[f"{away}/tokenizer.1.0.json"]
        ),
        "onnx": Fixture({"model.onnx": graph(weights.encode())}),
    }


def test_a_path_that_leaves_the_repo_is_a_finding_and_is_never_opened(tmp_path):
    away = fixture("custom-model").write(tmp_path / "elsewhere")
    repos = {
        f"{name}-{route}": repo
        for route, path in (("up", "../elsewhere"), ("absolute", away.as_posix()))
        for name, repo in leaving(path).items()
    }
    folders = [repo.write(tmp_path / name) for name, repo in repos.items()]
    output = subprocess.check_output([sys.executable, "-c", WATCHED, *folders], cwd=Path(__file__).parents[1])
    touched, rules = json.loads(output)
    assert str(folders[0] / "config.json") in touched
    assert [path for path in touched if "elsewhere" in path] == []
    assert [name for name, found in zip(repos, rules, strict=True) if not found] == []


def linked(repo, path, tmp_path):
    """The repo's folder, with one file moved out of it and linked to."""
    folder = repo.write(tmp_path / "repo")
    link(folder / path, (folder / path).rename(tmp_path / "away"))
    return folder


MASKED = {
    'names "Zq7hunter" twice': 'names "***" twice',
    "names zq7hun…": "names ***…",
    "names a\\nZq7hunter": "names a\\n***",
    "says: the horse is blue": "says: ***",
    "is 73914628, not 55501": "is ***, not 55501",
    "names naïve": "names ***",
    "LlamaForCausalLM is not in config.json": "LlamaForCausalLM is not in config.json",
    "names Yx9inside": "names Yx9inside",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_only_what_was_read_outside_and_is_no_word_of_ours_is_masked(encoding, tmp_path):
    secret = "Zq7hunter\nthe horse is blue\n73914628 naïve LlamaForCausalLM\nconfig.json".encode(encoding)
    files = Files(Folder(linked(Fixture({"config.json": secret}), "config.json", tmp_path)))
    assert [unquoted(text, files) for text in MASKED] == list(MASKED)
    files.data("config.json")
    assert {text: unquoted(text, files) for text in MASKED} == MASKED


def test_fix_quotes_nothing_from_outside(tmp_path):
    repo = fixture("llama").renaming_tensors("model.safetensors", "^", "_orig_mod.")
    assert "_orig_mod.lm_head" in run_fix(repo.write(tmp_path / "inside"), "--dry-run").output
    output = run_fix(linked(repo, "model.safetensors", tmp_path), "--dry-run").output
    assert "would fix" in output
    assert "_orig_mod.lm_head" not in output
