import pytest

import repolint
from tests.support import real
from tests.support.checking import errors, found, only, report
from tests.support.fixtures import fixture
from tests.support.hub import HUB

WEIGHTS = "model.safetensors"


@pytest.mark.runtime
def test_components_without_the_variant_use_their_plain_weights():
    repo = fixture("sd").with_variant("unet/*.safetensors", "fp16")
    assert real.verdicts(repo, variant="fp16") == (real.OK, real.OK)
    assert found(repo) == []
    default, half = report(repo).loads
    assert (half.components["unet"], half.components["vae"]) == ("ok", "uses-default")
    assert half.download_bytes < default.download_bytes


@pytest.mark.runtime
def test_repo_published_for_its_variant_is_no_error():
    repo = fixture("sd").with_variant("unet/*.safetensors", "fp16").without("unet/diffusion_pytorch_model.safetensors")
    assert real.verdicts(repo, variant="fp16") == (real.OK, real.OK)
    assert only(repo, "variant-only").severity == "warning"
    told = repo.appended("README.md", 'from_pretrained(name, variant="fp16")')
    assert only(told, "variant-only").severity == "info"


@pytest.mark.parametrize(
    "name", ["model_fp16.safetensors", "model-float16.safetensors", "fp16.model.safetensors", "model.safetensors.fp16"]
)
def test_near_miss_is_offered_the_right_name(name):
    finding = only(fixture("bert").renamed(WEIGHTS, name), "misnamed-variant")
    assert (finding.severity, finding.help) == ("error", "rename it to model.fp16.safetensors")


@pytest.mark.runtime
def test_variant_may_keep_old_spellings_and_buffers():
    repo = fixture("bert").with_variant(WEIGHTS, "fp16")
    repo = repo.renaming_tensors("model.fp16.safetensors", r"LayerNorm\.weight", "LayerNorm.gamma")
    repo = repo.with_tensors(WEIGHTS, {"bert.embeddings.position_ids": "I64 1x48"})
    assert real.verdict(repo, variant="fp16") == real.OK
    assert found(repo) == []


@pytest.mark.parametrize("name", ["model.old.safetensors", "model.projector.safetensors"])
def test_file_that_is_only_named_like_a_variant_is_not_offered(name):
    repo = fixture("bert").with_tensors(name, {"projector.weight": "F32 2x2"})
    assert [load.variant for load in report(repo).loads] == [None]
    assert errors(repo) == []


def test_variant_with_wide_norms_is_true_to_its_name():
    repo = fixture("bert").with_variant(WEIGHTS, "bf16")
    assert found(repo.with_tensors("model.bf16.safetensors", {"bert.embeddings.LayerNorm.weight": "F32 12"})) == []


def test_variant_on_a_branch_only():
    for repo, rules in (
        (fixture("ddpm"), ["variant-branch"]),
        (fixture("ddpm").with_variant("*.safetensors", "fp16"), []),
    ):
        hosted = HUB.host(repo)
        hosted.push({}, branch="fp16")
        assert [finding.rule for finding in repolint.check(hosted.id).warnings] == rules
