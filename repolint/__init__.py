"""Checks that a Hugging Face model repo will load, and load as the model that was meant.

The names in `__all__` are the public API. Every submodule but `repolint.trainer` is internal.
"""

from repolint.api import check
from repolint.report import Report
from repolint.version import __version__
from repolint.vocabulary import Finding, Severity, Skip, TargetNotFound, UsageError, Verdict

__all__ = ["Finding", "Report", "Severity", "Skip", "TargetNotFound", "UsageError", "Verdict", "__version__", "check"]
