import logging

import pytest

from tests.support.fixtures import fixture

pytestmark = pytest.mark.runtime


@pytest.fixture
def train(tmp_path):
    import torch
    import transformers

    from repolint.trainer import RepolintCallback

    class Plain(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 1)

        def forward(self, input_ids, **_):
            return {"loss": self.layer(input_ids.float()).sum()}

    def run(grow_vocabulary=False, plain=False, **options):
        folder = fixture("llama").write(tmp_path / "base")
        model, tokenizer = (
            transformers.AutoModelForCausalLM.from_pretrained(folder),
            transformers.AutoTokenizer.from_pretrained(folder),
        )
        if grow_vocabulary:
            tokenizer.add_special_tokens({"pad_token": "<|pad|>"})
            model.config.pad_token_id = model.generation_config.pad_token_id = None
        arguments = transformers.TrainingArguments(
            str(tmp_path / "run"), max_steps=3, save_steps=1, use_cpu=True, report_to=[]
        )
        callback, data = RepolintCallback(**options), [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 8
        trainer = transformers.Trainer(
            Plain() if plain else model, arguments, train_dataset=data, processing_class=tokenizer, callbacks=[callback]
        )
        return trainer.train().global_step, callback.reports

    return run


def test_sound_checkpoints_give_no_finding(train):
    steps, reports = train(stop_on_error=True)
    assert (steps, [(report.verdict, report.warnings) for report in reports]) == (3, [("pass", ())] * 3)


def test_plain_torch_module_needs_no_config(train):
    assert train(plain=True, stop_on_error=True)[0] == 3


@pytest.mark.parametrize(("stop", "steps"), [(False, 3), (True, 1)])
def test_fault_is_logged_and_stops_the_run_only_if_asked(train, caplog, stop, steps):
    with caplog.at_level(logging.ERROR, "repolint"):
        assert train(grow_vocabulary=True, stop_on_error=stop)[0] == steps
    assert "token-beyond-embedding" in caplog.text
