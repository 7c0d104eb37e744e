import pytest

from repolint.loading.names import DIFFUSERS, TRANSFORMERS, WeightName, parse_name

SHARD = "-00001-of-00002"


@pytest.mark.parametrize(
    ("name", "parsed", "today"),
    [
        ("model.safetensors", WeightName("model", "safetensors"), None),
        ("pytorch_model.non_ema.bin", WeightName("pytorch_model", "bin", "non_ema"), None),
        (f"model{SHARD}.safetensors", WeightName("model", "safetensors", None, SHARD), None),
        (f"model.non-ema{SHARD}.safetensors", WeightName("model", "safetensors", "non-ema", SHARD), None),
        ("model.safetensors.index.json", WeightName("model", "safetensors", is_index=True), None),
        ("pytorch_model.bin.index.fp16.json", WeightName("pytorch_model", "bin", "fp16", is_index=True), None),
        ("model.bin", WeightName("model", "bin"), "pytorch_model.bin"),
        (
            f"model{SHARD}.fp16.safetensors",
            WeightName("model", "safetensors", "fp16", SHARD, legacy=True),
            f"model.fp16{SHARD}.safetensors",
        ),
        (
            "model.safetensors.fp16.index.json",
            WeightName("model", "safetensors", "fp16", is_index=True, legacy=True),
            "model.safetensors.index.fp16.json",
        ),
    ],
)
def test_a_name_is_parsed_and_spelt_as_today(name, parsed, today):
    assert parse_name(name) == parsed
    assert parsed.spelt(TRANSFORMERS) == (today or name)
    assert parsed.belongs_to(TRANSFORMERS) == (name != "model.bin")
    assert not parsed.belongs_to(DIFFUSERS)


@pytest.mark.parametrize("name", ["config.json", "model", "model.safetensors.bak", "model-1-of-2.safetensors"])
def test_other_names_are_no_weights(name):
    assert parse_name(name) is None
