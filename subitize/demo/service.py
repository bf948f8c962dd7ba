"""Counts for the page's visitors, and keeps their latest photos' encodings for the next prompt."""

import hashlib
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from subitize import load
from subitize.counting.pipeline import OpenPhotos
from subitize.counting.result import CountResult

MODELS = {"quanet": "QUANet: anything", "declip": "DE-CLIP: crowds"}
KEPT_PHOTOS, KEPT_PIXELS = 4, 50_000_000  # the latest is kept whatever its size
MOST_PROMPTS = 20


class Service:
    """Not for several threads at once: the page's queue runs one request at a time."""

    def __init__(self, counter: Any) -> None:
        self.default: str = counter.model.config.model_type
        self.counters = {self.default: counter}
        # By content, so that nobody can reach an encoding without having the photo itself.
        self.kept: OrderedDict[tuple[str, bytes], OpenPhotos] = OrderedDict()
        # Each thread that runs a model keeps its own compiled kernels and freed memory.
        self.worker = ThreadPoolExecutor(1)

    def counter(self, model: str) -> Any:
        if model not in MODELS:
            raise ValueError(f"The model is {' or '.join(MODELS)}.")
        if model not in self.counters:
            self.counters[model] = load(model, str(self.counters[self.default].device))
        return self.counters[model]

    def checked(self, model: str, prompts: Sequence[str], exclude: Sequence[str]) -> list[str]:
        """The prompts to count, which are the model's own if there are none."""
        if max(len(prompts), len(exclude)) > MOST_PROMPTS:
            raise ValueError(f"Name at most {MOST_PROMPTS} things at a time.")
        prompts = list(prompts) or [self.counter(model).processor.default_prompt]
        self.counter(model).check_prompts(prompts, exclude)
        return prompts

    def count(
        self, path: str | None, model: str, prompts: Sequence[str], exclude: Sequence[str] = ()
    ) -> list[CountResult]:
        if path is None:
            raise ValueError("Add a photo first.")
        prompts, counter = self.checked(model, prompts, exclude), self.counter(model)
        with Path(path).open("rb") as file:
            key = model, hashlib.file_digest(file, "sha256").digest()
        self.kept[key] = photo = self.kept.pop(key, None) or counter.open(path)
        while len(self.kept) > 1 and (len(self.kept) > KEPT_PHOTOS or self._pixels() > KEPT_PIXELS):
            self.kept.popitem(last=False)
        return self.worker.submit(counter, photo, prompt=prompts, exclude=exclude).result()

    def _pixels(self) -> int:
        return sum(each.images[0].width * each.images[0].height for each in self.kept.values())


def listed(text: str | None) -> list[str]:
    """The different things in "apples, pears"."""
    return list(dict.fromkeys(filter(None, map(str.strip, (text or "").split(",")))))
