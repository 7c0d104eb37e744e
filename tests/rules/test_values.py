import pytest

from tests.support import real
from tests.support.checking import errors, found, only
from tests.support.fixtures import ABSENT, NULL, fixture

CONFIG = "config.json"
HEALTHY = {
    "negative-pad": {"pad_token_id": -1},
    "integer-dropout": {"attention_dropout": 0},
    "old-spellings": {"dtype": ABSENT, "torch_dtype": "float", "rope_scaling": NULL},
    "no-architectures": {"architectures": ABSENT},
    "foreign-leftovers": {"vision_config": {"model_type": "llama", "hidden_act": 3}},
    "record-of-origin": {"_name_or_path": "/data/run/final"},
}


@pytest.mark.runtime
@pytest.mark.parametrize("fields", HEALTHY.values(), ids=HEALTHY)
def test_odd_but_healthy(fields):
    repo = fixture("llama").with_json(CONFIG, fields)
    assert found(repo, select=["values"]) == []
    assert real.verdict(repo) == real.OK


@pytest.mark.runtime
def test_layer_types_of_the_wrong_length():
    fields = {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"], "layer_types": ["full_attention"]}
    repo = fixture("llama").with_json(CONFIG, fields)
    assert errors(repo, select=["values"]) == [("inconsistent-config", CONFIG)]
    with pytest.raises(Exception, match="layer_types"):
        real.observe(repo)


def test_model_type_of_a_newer_release_is_a_warning():
    repo = fixture("llama").with_json(CONFIG, model_type="llama9", transformers_version="99.0.0")
    assert only(repo, "unknown-model-type").severity == "warning"


def test_pipeline_component_needs_no_model_type():
    assert found(fixture("sd").with_json("text_encoder/config.json", model_type=ABSENT)) == []


def test_wrapper_name_is_taken_off():
    repo = fixture("llama").with_json(CONFIG, architectures=["FSDPLlamaForCausalLM"])
    assert only(repo, "unknown-architecture").help == 'write "LlamaForCausalLM"'


@pytest.mark.runtime
def test_image_token_beyond_the_embedding():
    import torch
    from transformers import LlavaConfig, LlavaForConditionalGeneration

    text = fixture("llama").json(CONFIG)
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = {"model_type": "llava", "text_config": text, "vision_config": vision, "image_token_index": 266}
    repo = fixture("llama").with_file(CONFIG, config).with_file("preprocessor_config.json", {})
    assert errors(repo, select=["values"]) == [("config-token-out-of-range", CONFIG)]
    with pytest.raises(IndexError):
        LlavaForConditionalGeneration(LlavaConfig(**config))(input_ids=torch.tensor([[266]]))


@pytest.mark.runtime
def test_generation_cannot_start_from_a_token_beyond_the_embedding(tmp_path):
    from transformers import AutoModelForCausalLM

    repo = fixture("gpt2").without("generation_config.json").with_json(CONFIG, bos_token_id=900)
    with pytest.raises(IndexError):
        AutoModelForCausalLM.from_pretrained(repo.write(tmp_path)).generate(max_new_tokens=1)


def test_suggested_class_is_of_the_configs_own_model():
    repo = fixture("llama").with_json("config.json", architectures=["MambaLMHeadModel"])
    assert "did you mean" not in only(repo, "unknown-architecture").message
