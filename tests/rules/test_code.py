import subprocess
import sys

import pytest

from tests.support import real
from tests.support.checking import found, only, report
from tests.support.fixtures import NULL, fixture

MODEL, PIPELINE = fixture("custom-model"), fixture("custom-pipeline")
MODELING, PIPE, UNET = "modeling_wren.py", "pipeline_wren.py", "unet/wren_unet.py"
BOTH, FOLDER, HUB, NEITHER = ("folder", "hub"), ("folder",), ("hub",), ()
IMPORT, PYTHON, ARGUMENT = "broken-relative-import", "invalid-python", "unmet-pipeline-argument"
EXTRA = "SIDE = 8\n"
CHAINED = PIPELINE.with_file("extra.py", EXTRA).appended("noise.py", "from .extra import SIDE\n")
WITH_VAE = PIPELINE.replacing(PIPE, "scheduler):", "scheduler, vae):").replacing(PIPE, "=unet,", "=unet, vae=vae,")
LONE = (
    fixture("unet")
    .with_file("wren.py", PIPELINE.text(UNET))
    .with_json("config.json", _class_name="WrenUNet", auto_map={"AutoModel": "wren.WrenUNet"})
)
BLOCKS = "from diffusers.modular_pipelines import ModularPipelineBlocks\nclass Blocks(ModularPipelineBlocks): ...\n"


def never(line):
    return f"if False:\n    {line}\n"


def tokenizer_map(value):
    return MODEL.with_json("tokenizer_config.json", auto_map=value)


def failing_routes(repo, rule):
    result = report(repo)
    assert {finding.rule for finding in result.errors} <= {rule}
    assert len(result.errors) <= 1
    calls = [call for finding in result.errors for call in finding.breaks]
    spared = {"folder": "from the Hub", "hub": "from a folder"}
    return tuple(route for route in BOTH if any(not call.endswith(spared[route]) for call in calls))


# The repo, the rule that may report it, and the routes on which it fails.
TRIALS = {
    "import in a docstring": (MODEL.appended(MODELING, '"""\nfrom .gone import x\n"""\n'), IMPORT, BOTH),
    "guarded absent file": (MODEL.appended("head.py", never("from .gone import x")), IMPORT, BOTH),
    "from dot import": (
        MODEL.with_file("extra.py", EXTRA).appended(MODELING, "from . import extra\n"),
        IMPORT,
        BOTH,
    ),
    "from dot import of a copied file": (MODEL.appended(MODELING, "from . import head\n"), IMPORT, NEITHER),
    "model's circle": (MODEL.appended("head.py", never("from .modeling_wren import x")), IMPORT, NEITHER),
    "helper's byte order mark": (MODEL.encoded("head.py", "utf-8-sig"), PYTHON, HUB),
    "coding line": (MODEL.with_file("head.py", b"# coding: latin-1\n# \xe9\n" + MODEL.bytes("head.py")), PYTHON, BOTH),
    "NUL byte": (MODEL.appended(MODELING, "\0"), PYTHON, BOTH),
    "late future import": (MODEL.appended(MODELING, "from __future__ import annotations\n"), PYTHON, BOTH),
    "legacy tokenizer list": (tokenizer_map(["gone.Slow", NULL]), "missing-code-file", BOTH),
    "unused slow tokenizer": (tokenizer_map(["gone.Slow", "tokenization_wren.WrenTokenizer"]), None, NEITHER),
    "tokenizer string": (
        tokenizer_map({"AutoTokenizer": "tokenization_wren.WrenTokenizer"}),
        "invalid-code-reference",
        BOTH,
    ),
    "another task's class": (MODEL.with_json("config.json", {"auto_map/AutoModel": "gone.Model"}), None, NEITHER),
    "pipeline's byte order mark": (PIPELINE.encoded(PIPE, "utf-8-sig"), PYTHON, NEITHER),
    "helper's helper": (CHAINED, IMPORT, BOTH),
    "helper's helper imported first": (CHAINED.appended(PIPE, "from .extra import SIDE\n"), IMPORT, NEITHER),
    "helper in a folder": (
        PIPELINE.renamed("noise.py", "utils/noise.py").replacing(PIPE, ".noise", ".utils.noise"),
        IMPORT,
        NEITHER,
    ),
    "helper two folders deep": (
        PIPELINE.renamed("noise.py", "a/b/noise.py").replacing(PIPE, ".noise", ".a.b.noise"),
        IMPORT,
        BOTH,
    ),
    "helper's guarded absent file": (PIPELINE.appended("noise.py", never("from .gone import x")), IMPORT, HUB),
    "component's helper": (
        PIPELINE.with_file("unet/extra.py", EXTRA).appended(UNET, "from .extra import SIDE\n"),
        IMPORT,
        HUB,
    ),
    "component's helper that the pipeline fetches": (
        PIPELINE.with_file("unet/extra.py", EXTRA)
        .appended(UNET, "from .extra import SIDE\n")
        .appended(PIPE, "from .unet.extra import SIDE\n"),
        IMPORT,
        NEITHER,
    ),
    "null argument": (WITH_VAE.with_json("model_index.json", vae=[NULL, NULL]), ARGUMENT, BOTH),
    "optional argument": (WITH_VAE.appended(PIPE, "    _optional_components = ['vae']\n"), ARGUMENT, NEITHER),
}


@pytest.mark.parametrize(("repo", "rule", "routes"), TRIALS.values(), ids=TRIALS)
def test_routes_that_break(repo, rule, routes):
    assert failing_routes(repo, rule) == routes


@pytest.mark.runtime
@pytest.mark.parametrize(("repo", "rule", "routes"), TRIALS.values(), ids=TRIALS)
def test_libraries_break_on_the_same_routes(repo, rule, routes):
    assert tuple(route for route in BOTH if real.verdict(repo, route) != real.OK) == routes


@pytest.mark.runtime
def test_circle_makes_the_pipeline_download_recurse(monkeypatch):
    from diffusers.utils import dynamic_modules_utils as loader

    repo = PIPELINE.appended("noise.py", never("from .pipeline_wren import x"))
    assert failing_routes(repo, IMPORT) == HUB
    assert real.verdict(repo) == real.OK
    scan, scanned = loader.check_imports, []

    def impatient(path):
        scanned.append(path)
        if len(scanned) > 10:
            raise RecursionError
        return scan(path)

    monkeypatch.setattr(loader, "check_imports", impatient)
    with pytest.raises(RecursionError):
        real.observe(repo, "hub")


@pytest.mark.runtime
def test_built_in_model_loads_without_its_absent_code():
    repo = fixture("llama").with_json("config.json", auto_map={"AutoModelForCausalLM": "gone.LlamaForCausalLM"})
    assert only(repo, "missing-code-file").severity == "warning"
    assert real.verdict(repo) == real.OK
    assert real.verdict(repo, trust_remote_code=True) == real.FAILS


def other_loaders():
    image = "from transformers import BaseImageProcessor\nclass Images(BaseImageProcessor): ...\n"
    processor = "from transformers import ProcessorMixin\nclass Own(ProcessorMixin):\n"
    processor += "    def __init__(self, tokenizer):\n        super().__init__(tokenizer)\n"
    yield "diffusers", "AutoModel", LONE
    yield (
        "diffusers",
        "ModularPipelineBlocks",
        MODEL.without("*")
        .with_file("wren.py", BLOCKS)
        .with_file("modular_config.json", {"auto_map": {"ModularPipelineBlocks": "wren.Blocks"}}),
    )
    for auto_class, config, source, name in (
        ("AutoImageProcessor", "preprocessor_config.json", image, "Images"),
        ("AutoProcessor", "processor_config.json", processor, "Own"),
    ):
        repo = MODEL.with_file("wren.py", source).with_file(config, {"auto_map": {auto_class: f"wren.{name}"}})
        yield "transformers", auto_class, repo


@pytest.mark.runtime
@pytest.mark.parametrize(("library", "auto_class", "repo"), list(other_loaders()))
def test_other_loaders_need_their_file(library, auto_class, repo, tmp_path):
    load = getattr(__import__(library), auto_class).from_pretrained
    broken = repo.with_file("wren.py", "")
    assert "missing-code-class" not in dict(found(repo))
    assert ("missing-code-class", "wren.py") in [(item.rule, item.path) for item in report(broken).errors]
    with real.own_module_cache(tmp_path / "first"):
        load(str(repo.write(tmp_path / "healthy")), trust_remote_code=True)
    with real.own_module_cache(tmp_path / "second"), pytest.raises(AttributeError):
        load(str(broken.write(tmp_path / "broken")), trust_remote_code=True)


@pytest.mark.parametrize(
    "source",
    [
        "from diffusers import UNet2DModel as WrenUNet",
        "import diffusers\nWrenUNet = diffusers.UNet2DModel",
        "from diffusers import *",
        "try:\n    class WrenUNet: ...\nexcept Exception:\n    pass",
        "def make():\n    global WrenUNet\n    WrenUNet = 1\nmake()",
        "globals()['Wren' + 'UNet'] = 1",
        "def __getattr__(name): ...",
        "class WrenUNet:\r\n    pattern = '\\d' is 1\r",
    ],
)
def test_class_may_be_bound_in_any_way(source, recwarn):
    assert found(PIPELINE.with_file(UNET, source)) == []
    assert not recwarn.list


def test_star_import_is_followed():
    repo = MODEL.copied(MODELING, "core.py").with_file(MODELING, "from .core import *\n")
    assert found(repo) == []
    assert found(repo.replacing("core.py", "WrenForCausalLM", "Wren")) == [("missing-code-class", MODELING)]


@pytest.mark.parametrize("line", ["type Side = int", "def same[T](x: T): ...", "x = f'{{}['a']}'", "x = t'{y}'"])
def test_syntax_of_a_later_python_is_no_error(line):
    assert not report(MODEL.appended("head.py", f"{line}\n")).errors


def test_code_too_deep_to_parse_is_no_error():
    assert not report(MODEL.appended("head.py", "x = " + "1+" * 100_000 + "1\n")).errors


def test_lfs_pointer_is_named():
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    assert "LFS" in report(MODEL.with_file(MODELING, pointer), select=["code"]).errors[0].message


def test_code_in_another_repo_is_skipped():
    repo = MODEL.without(MODELING).with_json("config.json", {"auto_map/AutoModelForCausalLM": "a/b.c--model.Wren"})
    assert found(repo) == []
    assert any("a/b.c" in skip.what for skip in report(repo).skipped)


def test_path_outside_the_repo_is_not_followed():
    repo = PIPELINE.with_json("model_index.json", _class_name=["../pipeline_wren", "WrenPipeline"])
    assert ("invalid-code-reference", "model_index.json") in found(repo)


@pytest.mark.parametrize("value", [NULL, 1, "", ".", "--", "a--b--c.D", [], [1, [2]], {}, {"a": {}}, ".A"])
def test_any_value_is_survived(value):
    repo = MODEL.with_json("config.json", {"auto_map/AutoConfig": value, "custom_pipelines": {"task": value}})
    for name in ("tokenizer_config.json", "preprocessor_config.json", "processor_config.json"):
        repo = repo.with_json(
            name, auto_map=dict.fromkeys(("AutoTokenizer", "AutoProcessor", "AutoImageProcessor"), value)
        )
    assert found(repo, select=["code"])
    found(MODEL.with_json("config.json", auto_map=value, architectures=value), select=["code"])


def test_sentence_module_may_be_a_package():
    repo = fixture("bert").with_file("modules.json", [{"idx": 0, "name": "0", "path": "", "type": "own.Encoder"}])
    assert [item.severity for item in report(repo, select=["code"]).findings] == ["warning"]
    assert [item.rule for item in report(repo.with_file("own.py", ""), select=["code"]).errors] == [
        "missing-code-class"
    ]


def test_guarded_imports_are_not_listed():
    source = (
        "try:\n    import apex\nexcept ImportError:\n    pass\n"
        "if is_flash_attn_2_available():\n    import flash_attn\n"
        "def late():\n    import json, einops\n    return einops\n"
    )
    assert only(MODEL.appended("head.py", source), "code-needs-packages").message.endswith("1 more package: einops")
    assert not report(PIPELINE.appended("noise.py", source), select=["code"]).findings


def test_pipeline_file_with_one_class_is_clean():
    source = "from diffusers import DDPMPipeline\nclass Helper: ...\nclass Own(DDPMPipeline, Helper): ...\n"
    repo = fixture("ddpm").with_file("pipeline.py", source)
    assert found(repo) == []
    assert (
        "no pipeline class"
        in only(repo.replacing("pipeline.py", "(DDPMPipeline, ", "("), "ambiguous-pipeline-file").message
    )


def test_parser_is_not_imported_for_a_repo_without_code(tmp_path):
    script = "import repolint, sys; repolint.check(sys.argv[1]); sys.exit('repolint.formats.python' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, fixture("llama").write(tmp_path)], check=True)


def test_subfolder_model_may_keep_its_code_in_the_root():
    repo = MODEL
    for path in [path for path in MODEL.files if not path.endswith(".py")]:
        repo = repo.renamed(path, f"small/{path}")
    assert found(repo, subfolder="small") == []
