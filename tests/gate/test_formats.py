import json
import re

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from repolint import Finding, Report, Severity, Skip, Verdict
from repolint.cli import main
from repolint.report import LoadSummary
from repolint.report.github import render_github
from repolint.report.markdown import render_markdown
from repolint.report.sarif import render_sarif
from tests.support.fixtures import fixture

BROKEN = fixture("llama-sharded").without("model-00002-of-00002.safetensors")
PIECES = [
    "\x1b[2J",
    "\n",
    "\r",
    " ",
    "::error::",
    "##[",
    "%0A",
    ",line=1",
    "`",
    "``",
    "|",
    "\\",
    "<b>",
    "[a](b)",
    "**",
    "# ",
    "{0}",
    "\udc80",
]
HOSTILE = st.lists(st.sampled_from(PIECES), min_size=1).map("".join)


def report_of(text, copies=1):
    fields = {"path": f"a{text}", "message": text, "help": text, "evidence": (text,), "breaks": (text,)}
    findings = (Finding(rule="missing-shard", severity=Severity.ERROR, line=1, column=1, **fields),) * copies
    loads = (LoadSummary(variant=text, components={text: "ok"}, download_bytes=1),)
    return Report(
        target=".", verdict=Verdict.FAIL, source="folder", findings=findings, skipped=(Skip(text, text),), loads=loads
    )


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(repo, form):
        return CliRunner().invoke(main, ["check", str(repo.write(tmp_path / "my model")), "--format", form]).stdout

    return check


def test_annotation_points_into_the_workspace(run):
    first = run(BROKEN, "github").splitlines()[0]
    assert re.match(
        r"::error title=missing-shard,file=my model/model.safetensors.index.json,line=\d+,col=\d+::the index", first
    )


def test_sarif_has_what_github_requires(run):
    (sarif,) = json.loads(run(BROKEN, "sarif"))["runs"]
    result = sarif["results"][0]
    rule = sarif["tool"]["driver"]["rules"][result["ruleIndex"]]
    assert (rule["id"], result["level"]) == ("missing-shard", "error")
    assert all(rule[key]["text"] for key in ("shortDescription", "fullDescription", "help"))
    assert (
        result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
        == "my%20model/model.safetensors.index.json"
    )


def test_fingerprint_survives_a_moved_line(run):
    moved = BROKEN.replacing("model.safetensors.index.json", '"metadata"', '\n\n"metadata"')
    first, second = (json.loads(run(repo, "sarif"))["runs"][0]["results"][0] for repo in (BROKEN, moved))
    assert first["locations"] != second["locations"]
    assert first["partialFingerprints"] == second["partialFingerprints"]


def test_markdown_has_the_grid(run):
    assert "| model | FAILS |" in run(BROKEN, "markdown")


@given(HOSTILE)
def test_no_text_forges_a_workflow_command(text):
    output = render_github([report_of(text)])
    assert re.fullmatch(r"::error title=missing-shard,file=[^,:]+,line=1,col=1::.*\n", output)
    assert output[:-1].isprintable()
    assert "##[" not in output
    assert output.count("%0A") == 3


@given(HOSTILE)
def test_no_text_forges_markup(text):
    def tags(report):
        return re.findall(r"</?(?!/?code)\w+", MarkdownIt().enable("table").render(render_markdown([report])))

    assert tags(report_of(text)) == tags(report_of("a_b"))


@given(HOSTILE)
def test_no_text_forges_a_link_in_sarif(text):
    message = json.loads(render_sarif([report_of(text)]))["runs"][0]["results"][0]["message"]["text"]
    assert not re.search(r"[\[\]{}]", re.sub(r"\\.|\{\{|\}\}", "", message))


def test_githubs_limits_hold():
    report = report_of("x" * 400, copies=5100)
    assert len(render_github([report]).splitlines()) == 10
    assert len(render_markdown([report]).encode()) < 2**20
    assert len(json.loads(render_sarif([report]))["runs"][0]["results"]) == 5000
