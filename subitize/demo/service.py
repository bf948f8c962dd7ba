"""Counts for the page's visitors, and keeps their latest photos' encodings for the next prompt."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from subitize import load
from subitize.counting.pages import file_and_page
from subitize.counting.pipeline import ObjectCountingPipeline, OpenPhoto, raised
from subitize.counting.result import CountResult

MODELS = {"quanet": "QUANet: anything", "declip": "DE-CLIP: crowds"}
KEPT_PHOTOS, KEPT_PIXELS = 4, 50_000_000  # the latest is kept whatever its size
MOST_PROMPTS = 20


class OnGpu(Protocol):
    """`spaces.GPU`. On ZeroGPU, a function that it wraps runs in a process that has a GPU."""

    def __call__[**P, R](self, task: Callable[P, R], /) -> Callable[P, R]: ...


class Service:
    """Not for several threads at once: the page's queue runs one request at a time."""

    def __init__(self, counter: ObjectCountingPipeline, on_gpu: OnGpu | None = None) -> None:
        self.default: str = counter.model.config.model_type
        self.counters = {self.default: counter}
        # By content, so that nobody can reach an encoding without having the photo itself.
        self.kept: OrderedDict[tuple[bytes, int | None], OpenPhoto] = OrderedDict()
        # Each thread that runs a model keeps its own compiled kernels and freed memory.
        worker = ThreadPoolExecutor(1)
        self.run: Callable[..., list[CountResult] | Exception] = lambda *a: worker.submit(
            self._count, *a
        ).result()
        if on_gpu and counter.device.type == "cuda":
            self.counters |= {name: self.counter(name) for name in MODELS}  # ZeroGPU moves them
            self.run = on_gpu(lambda *arguments: self._count(*arguments))

    def counter(self, model: str) -> ObjectCountingPipeline:
        if model not in MODELS:
            raise ValueError(f"The model is {' or '.join(MODELS)}.")
        if model not in self.counters:
            self.counters[model] = load(model, str(self.counters[self.default].device))
        return self.counters[model]

    def checked(self, model: str, prompts: Sequence[str], exclude: Sequence[str]) -> list[str]:
        """The prompts to count, which are the model's own if there are none."""
        if max(len(prompts), len(exclude)) > MOST_PROMPTS:
            raise ValueError(f"Name at most {MOST_PROMPTS} things at a time.")
        return self.counter(model).question(prompts or None, exclude).prompts

    def count(
        self, path: str | None, model: str, prompts: Sequence[str], exclude: Sequence[str] = ()
    ) -> list[CountResult]:
        if path is None:
            raise ValueError("Add a photo first.")
        if len(pages := self.counter(model).pages(path)) > 1:
            raise ValueError(f'This file has {len(pages)} pages. Count them under "A folder".')
        return raised(self.run(path, model, self.checked(model, prompts, exclude), exclude))

    def count_all(
        self, paths: Sequence[str], model: str, prompts: Sequence[str], exclude: Sequence[str]
    ) -> Iterator[list[CountResult] | Exception]:
        prompts = self.checked(model, prompts, exclude)
        return (self.run(path, model, prompts, exclude) for path in paths)

    def _count(
        self, path: str, model: str, prompts: Sequence[str], exclude: Sequence[str]
    ) -> list[CountResult] | Exception:
        """An error is returned, since ZeroGPU would pass on only the name of one that is raised."""
        counter, (name, page) = self.counter(model), file_and_page(path)
        try:
            with Path(name).open("rb") as file:
                key = hashlib.file_digest(file, "sha256").digest(), page
            self.kept[key] = photo = self.kept.pop(key, None) or counter.open(path)
            while len(self.kept) > KEPT_PHOTOS or (
                len(self.kept) > 1 and self._pixels() > KEPT_PIXELS
            ):
                self.kept.popitem(last=False)
            return counter(photo, prompt=prompts, exclude=exclude)
        except (OSError, ValueError) as error:
            return ValueError(getattr(error, "strerror", None) or str(error))  # with no path

    def _pixels(self) -> int:
        return sum(each.image.width * each.image.height for each in self.kept.values())


def listed(text: str | None) -> list[str]:
    """The different things in "apples, pears"."""
    return list(dict.fromkeys(filter(None, map(str.strip, (text or "").split(",")))))
