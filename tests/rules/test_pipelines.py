import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repolint.formats import pipeline_index
from repolint.formats.pipeline_index import MODULAR, STANDARD
from tests.support import real
from tests.support.checking import errors, found, only, report
from tests.support.fixtures import ABSENT, fixture
from tests.support.hub import HUB

SD, DDPM = fixture("sd"), fixture("ddpm")
KEYS = ["_class_name", "_blocks_class_name", "_diffusers_version", "_ignore_files", "_use_default_values", "unet", "x"]
WORDS = st.sampled_from(["", ".", "diffusers", "transformers", "UNet2DModel", "DDPMPipeline", "unet", "type_hint"])
ATOMS = st.none() | st.booleans() | st.integers(0, 1) | WORDS
VALUES = st.recursive(ATOMS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2))
PAIRS = st.lists(st.none() | WORDS, min_size=2, max_size=2)
SPECS = st.fixed_dictionaries({}, optional={"type_hint": PAIRS | VALUES, "repo": VALUES, "other": ATOMS})
CHANGES = st.dictionaries(
    st.sampled_from(KEYS), VALUES | PAIRS | SPECS.map(lambda spec: [None, None, spec]), max_size=2
)
INDEXES = [(STANDARD, DDPM), (MODULAR, fixture("modular"))]


def entry(repo, **entries):
    return repo.with_json(STANDARD, entries)


@pytest.mark.parametrize(("name", "repo"), INDEXES, ids=[STANDARD, MODULAR])
class TestAnyIndex:
    def test_healthy_one_needs_no_schema(self, name, repo):
        assert pipeline_index.is_plainly_healthy(name, repo.json(name), ["unet"])

    @settings(max_examples=400)
    @given(changes=CHANGES)
    def test_precheck_accepts_nothing_that_the_schema_refuses(self, name, repo, changes):
        index = repo.json(name) | changes
        if pipeline_index.is_plainly_healthy(name, index, ["unet"]):
            assert pipeline_index.schema_faults(name, index, ["unet"]) == {}

    @settings(max_examples=60)
    @given(changes=CHANGES)
    def test_nothing_crashes(self, name, repo, changes):
        assert report(repo.with_file(name, repo.json(name) | changes)).verdict != "incomplete"


@pytest.mark.runtime
@pytest.mark.parametrize(
    "entries",
    [
        {"unet": ["diffusers", None]},
        {"unet": []},
        {"_class_name": None},
        {"_class_name": "DiffusionPipeline"},
        {"_class_name": "FlaxDDPMPipeline"},
        {"_ignore_files": None},
        {"_ignore_files": []},
        {"_ignore_files": ["unet/config.json"]},
        {"_use_default_values": None},
        {"extra": []},
        {"extra": [1, 2]},
        {"extra": None},
    ],
    ids=str,
)
def test_routes_that_break_are_those_that_diffusers_fails_on(entries):
    repo = entry(DDPM, **entries)
    calls = [call for finding in report(repo).errors for call in finding.breaks]
    works = [all(call.endswith("from the Hub") for call in calls), not calls]
    assert len(calls) <= 1
    assert [verdict == real.OK for verdict in real.verdicts(repo)] == works


@pytest.mark.parametrize("value", [[None], [None, "CLIPImageProcessor"], ABSENT])
def test_optional_component_may_be_left_out(value):
    assert found(entry(SD, feature_extractor=value)) == []


def test_misspelt_key_is_named():
    repo = entry(DDPM, scheduler=ABSENT, sheduler=["diffusers", "DDPMScheduler"])
    assert "sheduler" in only(repo, "missing-component").help


def test_class_that_the_repo_supplies_is_no_error():
    code = "from diffusers import DDPMPipeline\n\n\nclass MyPipeline(DDPMPipeline): ...\n"
    assert errors(entry(DDPM, _class_name="MyPipeline").with_file("pipeline.py", code)) == []


@pytest.mark.runtime
def test_safety_checker_needs_its_feature_extractor():
    repo = entry(SD, safety_checker=["transformers", "CLIPTextModel"]).copied("text_encoder", "safety_checker")
    assert only(repo, "missing-component").component == "feature_extractor"
    with pytest.raises(ValueError, match="feature extractor"):
        real.observe(repo)


def test_export_that_keeps_the_index_of_its_source_is_clean():
    repo = SD.without("*.safetensors").renamed("vae", "vae_decoder")
    for folder in ("unet", "text_encoder", "vae_decoder"):
        repo = repo.with_file(f"{folder}/model.onnx", b"\x08\x07")
    assert found(repo) == []


def test_pipeline_with_an_export_beside_its_weights_is_judged():
    repo = entry(DDPM.with_file("unet/model.onnx", b"\x08\x07"), scheduler=ABSENT)
    assert errors(repo) == [("missing-component", STANDARD)]


@pytest.mark.runtime
def test_diffusers_agrees_on_connected_pipelines(tmp_path):
    from diffusers import DiffusionPipeline

    def pipeline(class_name, names):
        # Constructors only store their components, so a scheduler can stand in for each.
        repo = DDPM.without("unet").with_file(STANDARD, {"_class_name": class_name, "_diffusers_version": "0.43.0"})
        for name in names:
            repo = entry(repo.copied("scheduler", name), **{name: ["diffusers", "DDPMScheduler"]})
        return repo

    def loads(source):
        try:
            DiffusionPipeline.from_pretrained(source)
        except (OSError, TypeError, ValueError):
            return False
        return True

    def card(metadata):
        return decoder.with_file("README.md", f"---\nlicense: mit\n{metadata}\n---\n")

    names = ["prior", "image_encoder", "text_encoder", "tokenizer", "scheduler", "image_processor"]
    # The download of a connected repo insists on safetensors.
    prior = pipeline("KandinskyV22PriorPipeline", names).with_tensors("model.safetensors", {"weight": "F32 1"})
    prior = HUB.host(prior).id
    decoder = pipeline("KandinskyV22CombinedPipeline", ["unet", "scheduler"])
    decoder = entry(decoder, movq=["diffusers", "AutoencoderKL"])
    for path in SD.matching("vae"):
        decoder = decoder.with_file(path.replace("vae", "movq"), SD.files[path])
    whole = decoder.without("README.md")
    for name in names:
        whole = entry(whole.copied("scheduler", f"prior_{name}"), **{f"prior_{name}": ["diffusers", "DDPMScheduler"]})
    cases = [
        (card(f"prior: [{prior}]"), [True, True]),
        (card(f"prior: {prior}"), [False, False]),
        (card(""), [False, False]),
        (whole, [True, False]),
    ]
    for number, (repo, works) in enumerate(cases):
        assert [loads(str(repo.write(tmp_path / str(number)))), loads(HUB.host(repo).id)] == works
        assert errors(repo, select=["pipelines"]) == [("broken-connected-pipeline", "README.md")] * (not all(works))


@pytest.mark.parametrize(
    ("name", "meant"), [("FluxSchnellPipeline", "FluxPipeline"), ("FluxFilPipeline", "FluxFillPipeline")]
)
def test_suggestion_tells_an_added_word_from_a_misspelt_one(name, meant):
    assert f"mean {meant}?" in only(entry(DDPM, _class_name=name), "unknown-pipeline-class").message
