"""Keeps what a pretrained helper model found in a photo, so that it looks only once."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from huggingface_hub import cached_assets_path

from subitize.counting.pages import file_and_page
from subitize.data.schema import Row

type Arrays = dict[str, np.ndarray]


def cached(kind: str, row: Row, question: bytes, compute: Callable[[], Arrays]) -> Arrays:
    """`compute()` for this row's photo. `kind` names the method, and changes whenever it does."""
    file, page = file_and_page(row["image"]["path"] or "")
    photo = row["image"]["bytes"] or Path(file).read_bytes() + str(page or "").encode()
    path = cached_assets_path("subitize", kind) / hashlib.sha256(photo + question).hexdigest()
    if not path.exists():
        arrays, partial = compute(), path.with_suffix(f".{os.getpid()}.npz")
        np.savez_compressed(partial, allow_pickle=False, **arrays)
        partial.replace(path)
    with np.load(path) as saved:
        return dict(saved)
