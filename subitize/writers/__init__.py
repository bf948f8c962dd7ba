"""Writes results as they come: counts and points as CSV, COCO JSON, and pictures.

A writer never replaces a file unasked, and with `resume` adds only what its file lacks.
"""

from .coco import CocoWriter
from .pictures import save_overlay
from .tables import CountsWriter, PointsWriter

__all__ = ["CocoWriter", "CountsWriter", "PointsWriter", "save_overlay"]
