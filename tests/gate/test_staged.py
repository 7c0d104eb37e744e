"""Real git, git-lfs and pre-commit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import repolint
from tests.support.fixtures import fixture

pytestmark = pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
ROOT = Path(__file__).parents[2]
SHARD = "model-00002-of-00002.safetensors"
ATTRIBUTES = "*.safetensors filter=lfs diff=lfs merge=lfs -text\n"


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    (tmp_path / "gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n[safe]\ndirectory = *\n")
    for name in [name for name in os.environ if name.startswith("GIT_") and "SSL" not in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    (tmp_path / "repo").mkdir()
    monkeypatch.chdir(tmp_path / "repo")
    git("init")
    git("lfs", "install", "--skip-repo")
    Path(".gitattributes").write_text(ATTRIBUTES)


def git(*arguments, **env):
    subprocess.run(["git", *map(str, arguments)], check=True, capture_output=True, env=os.environ | env)


def stage(repo, folder="."):
    repo.write(Path(folder))
    git("add", "-A")


def errors(target="."):
    report = repolint.check(target, staged=True)
    assert report.verdict != "incomplete", report.skipped
    return [(finding.rule, finding.path) for finding in report.errors]


def test_before_the_first_commit():
    assert errors() == []
    stage(fixture("llama-sharded"))
    report = repolint.check(staged=True)
    assert (report.verdict, report.source, report.skipped) == ("pass", "index", ())


@pytest.mark.parametrize("afterwards", [[], ["add", "--intent-to-add", SHARD]])
def test_untracked_shard_does_not_count(afterwards):
    stage(fixture("llama-sharded"))
    git("rm", "--cached", SHARD)
    git(*afterwards or ["status"])
    assert errors() == [("missing-shard", "model.safetensors.index.json")]


def test_staged_content_counts_and_not_the_working_file():
    stage(fixture("bert").truncated("model.safetensors", 0.9).appended("config.json", ","))
    fixture("bert").write(Path())
    assert errors() == [("invalid-json", "config.json"), ("truncated-weights", "model.safetensors")]


def test_working_file_stands_in_for_the_lfs_store():
    stage(fixture("bert").truncated("model.safetensors", 0.9))
    shutil.rmtree(".git/lfs/objects")
    assert errors() == [("truncated-weights", "model.safetensors")]


def test_clone_without_lfs_content_passes_and_lists_what_it_skipped(tmp_path):
    stage(fixture("llama-sharded"))
    git("commit", "-m", "model")
    git("clone", ".", tmp_path / "clone", GIT_LFS_SKIP_SMUDGE="1")
    report = repolint.check(tmp_path / "clone", staged=True)
    assert (report.verdict, SHARD in report.skipped[0].what) == ("pass", True)
    git("-C", tmp_path / "clone", "rm", "--cached", SHARD)
    assert errors(tmp_path / "clone") == [("missing-shard", "model.safetensors.index.json")]


def test_worktree_and_models_in_subfolders(tmp_path):
    stage(fixture("bert"), "models/small")
    stage(fixture("llama-sharded"), "models/large")
    stage(fixture("bert").without("*").with_file("logo.png", b"\0").with_file("app/config.json", {"port": 80}))
    git("commit", "-m", "models")
    git("worktree", "add", tmp_path / "tree")
    assert errors(tmp_path / "tree") == []
    git("-C", tmp_path / "tree", "rm", "--cached", f"models/large/{SHARD}", "models/small/config.json")
    assert errors(tmp_path / "tree") == [
        ("missing-shard", "models/large/model.safetensors.index.json"),
        ("missing-config", "models/small/config.json"),
    ]
    assert errors(tmp_path / "tree/models/small") == [("missing-config", "config.json")]


def test_pointer_that_gitattributes_does_not_cover(tmp_path):
    stage(fixture("bert"))
    Path(".gitattributes").write_text("")
    git("add", ".gitattributes")
    assert errors() == [("untracked-pointer", "model.safetensors")]
    git("commit", "-m", "model")
    git("clone", ".", tmp_path / "clone")
    assert (tmp_path / "clone/model.safetensors").read_text().startswith("version https://git-lfs")


@pytest.mark.parametrize(
    ("path", "content"), [("sample.png", b"\x89PNG\0"), ("log.txt", b"line\n" * 4_000_000)], ids=["binary", "large"]
)
def test_large_or_binary_file_outside_lfs(path, content):
    stage(fixture("bert").with_file(path, content))
    assert errors() == [("needs-lfs", path)]
    git("lfs", "track", path)
    git("add", "--renormalize", ".")
    assert errors() == []


def test_outside_a_checkout(tmp_path):
    with pytest.raises(repolint.UsageError, match="git checkout"):
        repolint.check(fixture("bert").write(tmp_path / "plain"), staged=True)


@pytest.mark.installs
def test_hook_stops_a_commit_that_only_deletes_a_shard(tmp_path):
    stage(fixture("llama-sharded"))
    git("commit", "-m", "model")
    git("rm", SHARD)
    command = [sys.executable, "-m", "pre_commit", "try-repo", ROOT, "repolint"]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, capture_output=True, text=True, env=env | {"PRE_COMMIT_HOME": str(tmp_path / "home")}
    )
    assert (done.returncode, "error[missing-shard]" in done.stdout) == (1, True), done.stdout + done.stderr
