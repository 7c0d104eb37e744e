import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

import repolint
from repolint import limits
from repolint.cli import main
from repolint.sources.content_cache import ContentCache
from tests.support.fixtures import fixture
from tests.support.hub import HUB


def files_read(hosted, *arguments):
    hosted.requests.clear()
    assert CliRunner().invoke(main, ["check", hosted.id, *arguments]).exit_code == 0
    return [path.rpartition("/")[2] for route, path, _ in hosted.requests if route == "file"]


def test_only_what_changed_is_read_again():
    repo = fixture("llama")
    hosted = HUB.host(repo)
    assert files_read(hosted)
    assert files_read(hosted) == []
    assert len(hosted.requests) == 1
    changed = repo.with_json("config.json", note="new")
    hosted.push({path: changed.bytes(path) for path in changed.files})
    assert files_read(hosted) == ["config.json"]


def test_a_listing_of_many_pages_is_read_once_for_each_commit():
    hosted = HUB.host(fixture("llama"), page=2, gives_sizes=False)
    assert repolint.check(hosted.id) == repolint.check(hosted.id)
    assert files_read(hosted) == []
    assert len(hosted.requests) == 1


def test_no_cache_neither_fills_nor_reads_it():
    hosted = HUB.host(fixture("llama"))
    first = sorted(files_read(hosted, "--no-cache"))
    assert sorted(files_read(hosted)) == first
    assert sorted(files_read(hosted, "--no-cache")) == first


@pytest.mark.parametrize("junk", ["repolint", "repolint/hub.sqlite"], ids=["unwritable", "corrupt"])
def test_unusable_cache_changes_no_report(junk, tmp_path, monkeypatch):
    (tmp_path / junk).parent.mkdir(exist_ok=True)
    (tmp_path / junk).write_bytes(b"junk" * 2000)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    hosted = HUB.host(fixture("llama").without("config.json"))
    assert repolint.check(hosted.id) == repolint.check(hosted.id, cache=False)


def test_damaged_entry_is_a_miss(tmp_path):
    cache = ContentCache(tmp_path / "cache")
    cache.put({"key": b"right"})
    assert cache.get("key") == b"right"
    with sqlite3.connect(tmp_path / "cache") as database:
        database.execute("UPDATE spans SET data = ?", [b"wrong"])
    assert cache.get("key") is None


def test_it_stays_within_its_bound_under_several_writers(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CACHE_BYTES", 2**20)

    def fill(writer):
        cache = ContentCache(tmp_path / "cache")
        for number in range(60):
            cache.put({f"{writer} {number}": (data := bytes([writer, number]) * 10_000)})
            assert cache.get(f"{writer} {number}") in (data, None)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fill, range(4)))
    assert 2**19 < (tmp_path / "cache").stat().st_size < 1.1 * 2**20
