"""Measures a counter on labelled photos."""

from .cases import Asking, Case, CaseWriter, count_cases
from .metrics import METRIC_NAMES, mae_interval, report, source_errors, summarize

__all__ = [
    "METRIC_NAMES",
    "Asking",
    "Case",
    "CaseWriter",
    "count_cases",
    "mae_interval",
    "report",
    "source_errors",
    "summarize",
]
