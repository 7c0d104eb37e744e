import pytest

from tests.support import real
from tests.support.checking import found, only, report
from tests.support.fixtures import fixture


@pytest.mark.parametrize(
    ("path", "base"),
    [
        ("config.json", "bert"),
        ("tokenizer.json", "bert"),
        ("tokenizer_config.json", "bert"),
        ("vocab.json", "gpt2"),
        ("model.safetensors.index.json", "llama-sharded"),
        ("model_index.json", "sd"),
        ("scheduler/scheduler_config.json", "sd"),
        ("text_encoder/config.json", "sd"),
        ("vae/config.json", "sd"),
    ],
)
@pytest.mark.runtime
def test_byte_order_mark_breaks_each_file_that_is_read_and_is_reported_alone(path, base):
    repo = fixture(base).encoded(path, "utf-8-sig")
    assert found(repo) == [("invalid-json", path)]
    assert real.verdict(repo) == real.FAILS


def test_finding_shows_the_line():
    finding = only(fixture("ddpm").replacing("model_index.json", '"DDPMPipeline",', '"DDPMPipeline",,'), "invalid-json")
    assert (finding.line, finding.source_line) == (2, '  "_class_name": "DDPMPipeline",,')


@pytest.mark.runtime
def test_windows_line_ends_are_harmless():
    repo = fixture("llama")
    for path in repo.matching("*.json"):
        repo = repo.replacing(path, "\n", "\r\n")
    assert found(repo) == []
    assert real.verdict(repo) == real.OK


@pytest.mark.runtime
def test_broken_generation_config_silently_loses_its_settings():
    repo = fixture("llama").with_json("config.json", eos_token_id=None)
    assert real.verdict(repo) == real.OK
    repo = repo.appended("generation_config.json", ",")
    assert real.verdict(repo) == real.WRONG
    assert only(repo, "invalid-json").severity == "error"


@pytest.mark.runtime
def test_file_that_the_loader_passes_over_is_no_error():
    repo = fixture("bert").with_json("tokenizer_config.json", added_tokens_decoder={})
    repo = repo.with_file("special_tokens_map.json", "{").with_file("generation_config.json", "{")
    assert real.verdict(repo) == real.OK
    assert found(repo) == [("invalid-json", "generation_config.json"), ("invalid-json", "special_tokens_map.json")]
    assert only(repo.without("generation_config.json"), "invalid-json").severity == "warning"


def test_json_that_no_loader_reads_is_left_alone():
    assert found(fixture("bert").with_file("eval_results.json", "{'accuracy': 1}")) == []


def test_misnamed_config_is_offered_as_the_cure():
    repo = fixture("sd").renamed("scheduler/scheduler_config.json", "scheduler/config.json")
    assert "rename it to scheduler_config.json" in only(repo, "missing-config").help


@pytest.mark.runtime
def test_broken_model_config_fails_the_tokenizer_too(tmp_path):
    from transformers import AutoTokenizer

    repo = fixture("bert").appended("config.json", ",")
    assert report(repo).loads[0].components == {"model": "fails", "tokenizer": "fails"}
    with pytest.raises(OSError, match="not a valid JSON"):
        AutoTokenizer.from_pretrained(repo.write(tmp_path))


@pytest.mark.runtime
def test_onnx_export_needs_the_config_that_optimum_reads_first(tmp_path):
    from transformers import AutoConfig

    export = fixture("llama").without("model.safetensors").with_file("onnx/model.onnx", b"\x08\x08")
    assert report(export).errors == ()
    assert AutoConfig.from_pretrained(export.write(tmp_path / "whole")).model_type == "llama"
    assert only(export.without("config.json"), "missing-config").path == "config.json"
    with pytest.raises((OSError, ValueError)):
        AutoConfig.from_pretrained(export.without("config.json").write(tmp_path / "bare"))
    assert report(export.without("config.json").with_file("genai_config.json", "{}")).errors == ()
