"""Writes results as they come: tables, labels for other tools, pictures and a report.

A writer never replaces a file unasked, and with `resume` adds only what its file lacks.
"""

from .coco import CocoWriter
from .pictures import save_overlay
from .prelabels import CvatWriter, DotDotGooseWriter, ImageJWriter, LabelStudioWriter, YoloWriter
from .report import ReportWriter
from .tables import CountsWriter, PointsWriter

__all__ = [
    "CocoWriter",
    "CountsWriter",
    "CvatWriter",
    "DotDotGooseWriter",
    "ImageJWriter",
    "LabelStudioWriter",
    "PointsWriter",
    "ReportWriter",
    "YoloWriter",
    "save_overlay",
]
