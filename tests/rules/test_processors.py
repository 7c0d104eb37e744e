import pytest

from tests.support import real
from tests.support.checking import errors, found, only
from tests.support.fixtures import ABSENT, NULL, fixture

FLAT, NESTED = "preprocessor_config.json", "processor_config.json"
EDITS = [
    *(("vit", FLAT, {"size": size}) for size in (12, [12, 12], "12", {"side": 12}, {"shortest_edge": 8})),
    *(("vit", FLAT, {"image_mean": mean}) for mean in (0.5, NULL)),
    ("vit", FLAT, {"resample": 9}),
    ("vit", FLAT, {"rescale_factor": "1/255"}),
    ("vit", FLAT, {"do_center_crop": True}),
    ("vit", FLAT, {"do_normalize": True, "crop_size": 99}),
    *(
        ("vit", FLAT, {"image_processor_type": name})
        for name in (ABSENT, "ViTImageProcessorFast", "ViTFeatureExtractor")
    ),
    ("vit", FLAT, {"image_processor_type": ABSENT, "feature_extractor_type": "ViTFeatureExtractor"}),
    ("llava", NESTED, {"patch_size": ABSENT}),
    ("llava", NESTED, {"vision_feature_select_strategy": "full"}),
    ("llava", NESTED, {"vision_feature_select_strategy": "full", "num_additional_image_tokens": 0}),
    ("llava", NESTED, {"image_token": "<picture>"}),
    ("whisper", NESTED, {"feature_extractor/feature_size": ABSENT}),
    ("whisper", NESTED, {"feature_extractor/hop_length": 100}),
    ("whisper", NESTED, {"feature_extractor/n_samples": 100}),
    ("whisper", NESTED, {"feature_extractor/feature_extractor_type": "Wren"}),
]


@pytest.mark.runtime
@pytest.mark.parametrize(("base", "path", "fields"), EDITS, ids=[f"{base}-{fields}" for base, _, fields in EDITS])
def test_error_exactly_where_the_library_fails(base, path, fields):
    repo = fixture(base).with_json(path, fields)
    assert bool(errors(repo)) == (real.verdict(repo) != real.OK)


def test_settings_may_lie_in_a_file_of_their_own():
    repo = fixture("llava")
    repo = repo.with_file(FLAT, repo.json(NESTED)["image_processor"]).with_json(NESTED, image_processor=ABSENT)
    assert found(repo) == []
    assert found(repo.with_json(FLAT, crop_size=8)) == [("image-size-mismatch", FLAT)]


def test_nested_settings_hide_a_stale_file():
    assert found(fixture("llava").with_file(FLAT, {"image_processor_type": "CLIPImageProcessor"})) == []


def test_model_offered_for_text_needs_no_image_processor():
    repo = fixture("llava").without(NESTED).replacing("README.md", "image-text-to-text", "text-generation")
    assert only(repo, "missing-processor").severity != "error"
