"""Checks each checkpoint that a transformers `Trainer` saves. This module is public, and needs transformers."""

import logging
import os
from collections.abc import Iterable
from typing import Any

from transformers import TrainerCallback

from repolint.api import check
from repolint.report import Report
from repolint.report.text import TextRenderer
from repolint.request import split_names
from repolint.rulebook import expand
from repolint.vocabulary import UsageError, Verdict

__all__ = ["RepolintCallback"]

_logger = logging.getLogger("repolint")
# A checkpoint is for resuming: trainer state and unexported shards belong in it, and it is not bound for the Hub.
_NORMAL_IN_A_CHECKPOINT = (
    "training-leftovers",
    "unexported-checkpoint",
    "not-a-model",
    "hub",
    "unreachable-adapter-base",
)


class RepolintCallback(TrainerCallback):  # type: ignore[misc]
    """Logs each checkpoint's findings to the `repolint` logger, on the main process.

    With `stop_on_error`, training ends after a checkpoint that has an error. `reports` holds each check's report.
    """

    def __init__(self, *, stop_on_error: bool = False, ignore: Iterable[str] = ()) -> None:
        self.stop_on_error = stop_on_error
        self.reports: list[Report] = []
        self._ignore = sorted(expand([*_NORMAL_IN_A_CHECKPOINT, *split_names(ignore)]))

    def on_save(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> Any:
        folder = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
        # Of a plain torch module, the Trainer saves the tensors alone.
        is_plain = model is not None and not hasattr(getattr(model, "module", model), "save_pretrained")
        ignore = [*self._ignore, "missing-config"] if is_plain else self._ignore
        failed = [state.is_world_process_zero and self._fails(folder, ignore)]
        if self.stop_on_error:
            from accelerate.utils import broadcast_object_list

            # Every process must stop, or the others would wait for this one for ever.
            control.should_training_stop |= broadcast_object_list(failed)[0]
        return control

    def _fails(self, folder: str, ignore: list[str]) -> bool:
        try:
            report = check(os.path.abspath(folder), ignore=ignore)
        except UsageError as error:
            _logger.warning("%s was not checked: %s", folder, error)
            return False
        self.reports.append(report)
        is_clean = report.verdict is Verdict.PASS and not report.warnings
        level = logging.ERROR if report.errors else logging.INFO if is_clean else logging.WARNING
        _logger.log(level, "%s", TextRenderer().report(report).rstrip())
        return bool(report.errors)
