import pytest

from tests.support import real
from tests.support.checking import found
from tests.support.fixtures import fixture

MODEL, MODELING = fixture("custom-model"), "modeling_wren.py"
WITHOUT_POST_INIT = {
    "init_weights in its place": MODEL.replacing(MODELING, "post_init", "init_weights"),
    "library base": MODEL.replacing(MODELING, "PreTrainedModel", "LlamaPreTrainedModel").replacing(
        MODELING, "self.post_init()", ""
    ),
}


@pytest.mark.runtime
@pytest.mark.parametrize("repo", WITHOUT_POST_INIT.values(), ids=WITHOUT_POST_INIT)
def test_model_needs_post_init(repo):
    assert found(repo) == [("missing-post-init", MODELING)]
    assert real.verdicts(repo) == (real.FAILS, real.FAILS)


@pytest.mark.runtime
def test_buffer_filled_by_the_constructor_is_lost():
    repo = MODEL.appended(
        "head.py",
        "        self.register_buffer('scale', self.weight.new_ones(266), persistent=False)\n"
        "    def forward(self, states):\n"
        "        return super().forward(states) * self.scale\n",
    )
    mended = repo.appended(
        MODELING,
        "    def _init_weights(self, module):\n"
        "        super()._init_weights(module)\n"
        "        if isinstance(module, WrenHead):\n"
        "            module.scale.fill_(1)\n",
    )
    assert (found(repo), real.verdict(repo)) == ([("uninitialized-buffer", "head.py")], real.WRONG)
    assert (found(mended), real.verdict(mended)) == ([], real.OK)
