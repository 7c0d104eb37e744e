import pytest

from tests.support import real
from tests.support.checking import errors, found, only, report
from tests.support.fixtures import ABSENT, NULL, fixture

SBERT = fixture("sbert")
MODULES, POOLING, SETTINGS = "modules.json", "1_Pooling/config.json", "config_sentence_transformers.json"
OLD_NAMES = ("Transformer", "Pooling", "Dense", "Normalize")
OLD = (
    SBERT.with_json(MODULES, {f"{n}/type": f"sentence_transformers.models.{name}" for n, name in enumerate(OLD_NAMES)})
    .with_file(POOLING, {"word_embedding_dimension": 12, "pooling_mode_cls_token": True})
    .with_file("sentence_bert_config.json", {"max_seq_length": 48, "do_lower_case": False})
    .without("3_Normalize")
)
HEALTHY = {
    "old-spellings": OLD,
    "dotted-paths": SBERT.with_json(MODULES, {"0/path": ".", "1/path": "./1_Pooling/", "1/idx": ABSENT}),
    "unknown-dense-key": SBERT.with_json("2_Dense/config.json", note="ignored"),
    "implied-prompt": SBERT.with_json(SETTINGS, {"prompts/document": ABSENT, "default_prompt_name": "document"}),
}
UNPROJECTED = SBERT.with_json(MODULES, {"2": ABSENT}).without("2_Dense")


@pytest.mark.runtime
@pytest.mark.parametrize("name", HEALTHY)
def test_odd_repo_works_and_is_clean(name):
    assert found(HEALTHY[name]) == []
    assert real.verdict(HEALTHY[name]) == real.OK


@pytest.mark.runtime
def test_pooling_width_is_an_error_where_it_is_the_width_of_the_model():
    repo = UNPROJECTED.with_json(POOLING, embedding_dimension=768)
    seen = real.observe(repo)
    assert seen["width"] != seen["embeddings"].shape[1]
    assert errors(repo) == [("broken-module-chain", POOLING)]
    assert only(SBERT.with_json(POOLING, embedding_dimension=768), "broken-module-chain").severity == "warning"


@pytest.mark.runtime
def test_other_kinds_of_encoder_are_clean_as_saved(tmp_path):
    from sentence_transformers import CrossEncoder, MultiVectorEncoder, SentenceTransformer, SparseEncoder
    from sentence_transformers.sentence_transformer import modules
    from sentence_transformers.sparse_encoder.modules import SpladePooling
    from tokenizers import Tokenizer

    import repolint

    bert = str(fixture("bert").write(tmp_path / "bert"))

    def encoder(*more):
        return [modules.Transformer(bert), modules.Pooling(12, ("cls", "mean")), *more]

    models = {
        "static": SentenceTransformer(
            modules=[modules.StaticEmbedding(Tokenizer.from_file(f"{bert}/tokenizer.json"), embedding_dim=8)]
        ),
        "router": SentenceTransformer(modules=[modules.Router.for_query_document(encoder(), encoder())]),
        "deep": SentenceTransformer(
            modules=encoder(modules.LayerNorm(24), modules.Dropout(), modules.Dense(24, 6, use_residual=True))
        ),
        "sparse": SparseEncoder(
            modules=[modules.Transformer(bert, transformer_task="fill-mask"), SpladePooling("max")]
        ),
        "cross": CrossEncoder(bert),
        "late": MultiVectorEncoder(bert),
    }
    for name, model in models.items():
        model.save(str(tmp_path / name), create_model_card=False)
        findings = repolint.check(tmp_path / name, config=False).findings
        assert [finding for finding in findings if finding.severity != "info"] == [], name


def test_cross_encoder_needs_no_modules():
    assert found(fixture("bert").replacing("README.md", "name: transformers", "name: sentence-transformers")) == []


def test_what_a_later_release_may_know_is_a_warning():
    repo = SBERT.with_json(SETTINGS, {"__version__/sentence_transformers": "99.0"})
    assert only(repo.with_json(POOLING, pooling_mode="new"), "invalid-module-config").severity == "warning"


def test_onnx_export_without_its_pooling_config():
    repo = UNPROJECTED.without("model.safetensors", "1_Pooling").with_file("model.onnx", b"\x08\x08")
    assert only(repo, "missing-module-file").severity == "warning"


@pytest.mark.parametrize("value", [NULL, 1.5, "x", [[]], {"a": {}}], ids=repr)
def test_no_value_crashes(value):
    for path in (POOLING, SETTINGS, "2_Dense/config.json", "sentence_bert_config.json"):
        report(SBERT.with_json(path, dict.fromkeys(SBERT.json(path), value)))
    for key in ("1", "1/type", "1/path", "1/name"):
        assert report(SBERT.with_json(MODULES, {key: value})).verdict != "incomplete"
