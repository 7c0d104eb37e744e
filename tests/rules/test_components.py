import pytest

from tests.support import real
from tests.support.checking import errors, found, only, report
from tests.support.fixtures import ABSENT, fixture

INDEX = "model_index.json"
SD, DDPM = fixture("sd"), fixture("ddpm")


def entry(repo, **entries):
    return repo.with_json(INDEX, entries)


def in_root(repo, *folders):
    for path in [path for folder in folders for path in repo.matching(folder)]:
        repo = repo.renamed(path, path.partition("/")[2])
    return repo


def with_vocabulary_files(repo):
    model = repo.json("tokenizer/tokenizer.json")["model"]
    merges = "".join(f"{left} {right}\n" for left, right in model["merges"])
    repo = repo.with_file("tokenizer/vocab.json", model["vocab"]).with_file("tokenizer/merges.txt", merges)
    return repo.without("tokenizer/tokenizer.json")


HEALTHY = {
    "components in the root": in_root(DDPM, "unet", "scheduler"),
    "tokenizer.json in the root": in_root(SD, "tokenizer"),
    "old tokenizer name": entry(SD, tokenizer=["transformers", "CLIPTokenizerFast"]),
    "FlashPack prefix": entry(DDPM, unet=["diffusers", "FlashPackUNet2DModel"]),
    "unused entry": entry(DDPM, vae=["diffusers", "NoSuchClass"]),
    "another scheduler's config": DDPM.with_json("scheduler/scheduler_config.json", _class_name="PNDMScheduler"),
    "stale model type": SD.with_json("text_encoder/config.json", model_type="clip", architectures=["CLIPModel"]),
}
BROKEN = {
    "no loading method": ("unloadable-class", entry(DDPM, unet=["diffusers", "AutoModel"])),
    "bare base": ("unloadable-class", entry(DDPM, unet=["diffusers", "ModelMixin"])),
    "not in the module": ("unknown-component-class", entry(DDPM, unet=["ddpm", "UNet2DModel"])),
    "lone ONNX class": ("unknown-component-class", entry(DDPM, unet=["diffusers", "OnnxRuntimeModel"])),
    "model for scheduler": ("wrong-component-type", entry(DDPM, scheduler=["diffusers", "UNet2DModel"])),
    "fewer inputs": ("class-mismatch", entry(SD, unet=["diffusers", "UNet2DModel"])),
    "more inputs": ("class-mismatch", entry(DDPM, unet=["diffusers", "UNet2DConditionModel"])),
    "other family": ("class-mismatch", entry(SD, text_encoder=["transformers", "T5EncoderModel"])),
    "no tokenizer": ("missing-component-folder", SD.without("tokenizer")),
    "stray root config": ("missing-component-folder", DDPM.without("unet").with_file("config.json", {})),
}
HUB_ONLY = {
    "module path": ("unknown-library", entry(DDPM, unet=["diffusers.models", "UNet2DModel"])),
    "vocabulary in the root": ("component-not-downloaded", in_root(with_vocabulary_files(SD), "tokenizer")),
}


@pytest.mark.parametrize("repo", HEALTHY.values(), ids=HEALTHY)
def test_healthy_oddity_is_clean(repo):
    assert found(repo) == []


@pytest.mark.runtime
@pytest.mark.parametrize("repo", HEALTHY.values(), ids=HEALTHY)
def test_diffusers_loads_the_healthy_oddity(repo):
    assert real.verdicts(repo) == (real.OK, real.OK)


@pytest.mark.parametrize(("rule", "repo"), BROKEN.values(), ids=BROKEN)
def test_fault_is_one_error_on_both_routes(rule, repo):
    finding = only(repo, rule)
    assert finding.severity == "error"
    assert [call.endswith(")") for call in finding.breaks] == [True]


@pytest.mark.runtime
@pytest.mark.parametrize("repo", [repo for _, repo in BROKEN.values()], ids=BROKEN)
def test_diffusers_fails_on_the_fault(repo):
    assert real.OK not in real.verdicts(repo)


@pytest.mark.runtime
@pytest.mark.parametrize(("rule", "repo"), HUB_ONLY.values(), ids=HUB_ONLY)
def test_fault_breaks_only_a_download(rule, repo):
    assert [call.endswith("from the Hub") for call in only(repo, rule).breaks] == [True]
    assert [verdict == real.OK for verdict in real.verdicts(repo)] == [True, False]


@pytest.mark.parametrize(
    ("pair", "advice"),
    [
        (["transformers", "CLIPTextModle"], "did you mean CLIPTextModel"),
        (["transformers", "FlaxCLIPTextModel"], '"CLIPTextModel"'),
        (["transformers", "DPTFeatureExtractor"], '"DPTImageProcessor"'),
        (["diffusers", "CLIPTextModel"], '["transformers", "CLIPTextModel"]'),
    ],
)
def test_unknown_class_gets_a_suggestion(pair, advice):
    finding = only(entry(SD, text_encoder=pair), "unknown-component-class")
    assert advice in finding.message + finding.help


@pytest.mark.parametrize("version", ["9.0.0", ABSENT])
@pytest.mark.parametrize("pair", [["diffusers", "FutureModel"], ["future_module", "FutureModel"]])
def test_name_that_a_newer_release_may_have_is_a_warning(pair, version):
    repo = entry(DDPM, unet=pair, _diffusers_version=version)
    assert (len(found(repo)), errors(repo)) == (1, [])


def test_tokenizer_class_is_dated_by_the_models_beside_it():
    repo = entry(SD, tokenizer=["transformers", "FutureTokenizer"])
    assert errors(repo) == [("unknown-component-class", INDEX)]
    assert errors(repo.with_json("text_encoder/config.json", transformers_version="9.0.0")) == []


def test_component_code_in_the_root_is_named():
    repo = entry(DDPM, unet=["net", "Net"]).with_file("net.py", "class Net: ...\n")
    assert "unet/net.py" in only(repo, "unknown-library").help


def test_moved_pipeline_module_gets_its_new_name():
    repo = entry(DDPM, unet=["alt_diffusion", "AltDiffusionPipeline"])
    assert only(repo, "unknown-library").help == 'write "diffusers"'


def test_stale_name_in_a_config_is_no_error():
    assert errors(DDPM.with_json("unet/config.json", _class_name="UNet2DConditionModel")) == []


def test_legacy_transformer_config_fits_its_successor():
    repo = entry(DDPM, unet=["diffusers", "DiTTransformer2DModel"])
    repo = repo.with_file("unet/config.json", {"_class_name": "Transformer2DModel", "cross_attention_dim": 8})
    assert ("class-mismatch", INDEX) not in found(repo)


def test_absent_folder_fails_its_own_row_of_the_grid():
    cells = report(SD.without("vae")).loads[0].components
    assert [name for name, cell in cells.items() if cell != "ok"] == ["vae"]


@pytest.mark.runtime
def test_onnx_pipeline_still_needs_its_scheduler(tmp_path):
    from diffusers import DDPMScheduler

    export = DDPM.without("unet/*.safetensors").with_file("unet/model.onnx", b"\x08\x07")
    assert errors(export) == []
    assert DDPMScheduler.from_pretrained(export.write(tmp_path / "whole"), subfolder="scheduler").config
    assert [rule for rule, _ in errors(export.without("scheduler"))] == ["missing-component-folder"]
    with pytest.raises(OSError):
        DDPMScheduler.from_pretrained(export.without("scheduler").write(tmp_path / "bare"), subfolder="scheduler")
