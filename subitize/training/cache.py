"""Keeps what a pretrained helper model found in a photo, so that it looks only once."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import cached_assets_path

Arrays = dict[str, Any]


def cached(
    kind: str, row: dict[str, Any], question: bytes, compute: Callable[[], Arrays]
) -> Arrays:
    """`compute()` for this row's photo. `kind` names the method, and changes whenever it does."""
    photo = row["image"]["bytes"] or Path(row["image"]["path"]).read_bytes()
    path = cached_assets_path("subitize", kind) / hashlib.sha256(photo + question).hexdigest()
    if not path.exists():
        arrays, partial = compute(), path.with_suffix(f".{os.getpid()}.npz")
        np.savez_compressed(partial, **arrays)
        partial.replace(path)
    with np.load(path) as saved:
        return dict(saved)
