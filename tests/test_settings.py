import pytest

import repolint
from tests.support.fixtures import fixture
from tests.support.hub import HUB

BROKEN = fixture("llama-sharded").without("model-00002-of-00002.safetensors")
IGNORE = 'ignore = ["missing-shard"]  # déjà vu\n'


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".git").mkdir()
    BROKEN.write(tmp_path / "model")
    return tmp_path


def check_with(project, text, **options):
    (project / ".repolint.toml").write_text(text, encoding="utf-8")
    return repolint.check("model", **options)


@pytest.mark.parametrize(
    ("name", "text"),
    [("model/.repolint.toml", IGNORE), (".repolint.toml", IGNORE), ("pyproject.toml", f"[tool.repolint]\n{IGNORE}")],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_config_is_found_however_it_was_saved(project, name, text, encoding):
    (project / name).write_text(text, encoding=encoding, newline="\r\n")
    assert repolint.check("model").verdict == "pass"
    assert repolint.check("model", config=name).verdict == "pass"
    assert repolint.check("model", config=False).verdict == "fail"


def test_search_stops_at_the_checkout(project):
    (project / "model" / ".git").mkdir()
    assert check_with(project, IGNORE).verdict == "fail"


def test_a_rules_severity_beats_its_familys(project):
    report = check_with(project, '[severity]\nmissing-shard = "warning"\nshards = "info"')
    assert (report.verdict, [finding.rule for finding in report.warnings]) == ("pass", ["missing-shard"])


def test_selecting_a_rule_overrides_the_files_ignore(project):
    assert check_with(project, IGNORE, select=["missing-shard"]).verdict == "fail"


@pytest.mark.parametrize(
    ("paths", "rules", "verdict"), [("*.json", "shards", "pass"), ("unet/", "shards", "fail"), ("*", "weights", "fail")]
)
def test_per_path_ignore(project, paths, rules, verdict):
    report = check_with(project, f'[[ignore-paths]]\npaths = ["{paths}"]\nrules = ["{rules}"]\nreason = "comes later"')
    assert report.verdict == verdict
    assert [item.reason for item in report.suppressed] == (["comes later"] if verdict == "pass" else [])


def test_library_overrides_the_card(project):
    assert check_with(project, 'library = "mlx"').kind == "mlx"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ignores = []", "did you mean ignore?"),
        ('ignore = "missing-shard"', "must be a list"),
        ('ignore = ["missing-shards"]', "did you mean missing-shard?"),
        ('strict = "yes"', "true or false"),
        ("library = [1]", "must be one of"),
        ('[severity]\nshards = "fatal"', "error, warning or info"),
        ('[[ignore-paths]]\npaths = ["x"]', "needs paths and a reason"),
        ("trust_remote_code = true", "cannot turn on code execution"),
        ("ignore = [", "not valid TOML"),
    ],
)
def test_wrong_config_names_the_file_and_the_cause(project, text, message):
    with pytest.raises(repolint.UsageError) as raised:
        check_with(project, text)
    assert ".repolint.toml" in str(raised.value)
    assert message in str(raised.value)


def test_hub_repos_own_config_is_not_obeyed(project):
    repo = BROKEN.with_file(".repolint.toml", IGNORE)
    targets = [HUB.host(repo).id, repo.write(project / "models--acme--model" / "snapshots" / ("0" * 40))]
    assert [repolint.check(target).verdict for target in targets] == ["fail", "fail"]
    (project / ".repolint.toml").write_text(IGNORE, encoding="utf-8")
    assert [repolint.check(target).verdict for target in targets] == ["pass", "pass"]


@pytest.mark.parametrize("text", ["#" * (2**20 + 1), "a." * 40 + "a = 1", '"a" . ' * 40 + "a = 1"], ids=len)
def test_a_config_past_a_limit_is_refused(text, tmp_path):
    (tmp_path / ".repolint.toml").write_text(text, encoding="utf-8")
    with pytest.raises(repolint.UsageError, match="limit"):
        repolint.check(tmp_path)
