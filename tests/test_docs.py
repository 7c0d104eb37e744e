import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from repolint.cli import main
from tests.support.fixtures import fixture

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("rules/*.md"))]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    return {
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose(page))
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor


def test_the_readme_shows_a_real_report(tmp_path, monkeypatch):
    shown = re.search(r"(?s)```text\n\$ repolint (.*?)\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"))
    repo = fixture("sd").with_variant("[tu]*/*.safetensors", "fp16")
    repo = repo.sharded("text_encoder/model.fp16.safetensors", 2)
    repo.without("text_encoder/model.fp16-00002-of-00002.safetensors").write(tmp_path / "my-pipeline")
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(main, shown[1].split()).stdout == shown[2]
