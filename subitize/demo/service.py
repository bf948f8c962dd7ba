"""Runs the models for all visitors, one job at a time, and keeps the latest photos' encodings."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from subitize import load
from subitize.counting.pages import file_and_page
from subitize.counting.photo import open_photo
from subitize.counting.pipeline import ObjectCountingPipeline, OpenPhoto, raised
from subitize.counting.result import CountResult
from subitize.models.loading import save_compact

MODELS = {"quanet": "QUANet: anything", "declip": "DE-CLIP: crowds"}
KEPT_PHOTOS, KEPT_PIXELS = 4, 50_000_000  # the latest is kept whatever its size
KEPT_TAUGHT = 3  # others are loaded again from their folders
MOST_PROMPTS = 20
MOST_WAITING = 32


class OnGpu(Protocol):
    """`spaces.GPU`. On ZeroGPU, a function that it wraps runs in a process that has a GPU."""

    def __call__[**P, R](self, task: Callable[P, R], /) -> Callable[P, R]: ...


@dataclass(frozen=True)
class Count:
    path: str
    model: str | Path  # a name in `MODELS`, or a taught model's folder
    prompts: Sequence[str]
    exclude: Sequence[str] = ()
    examples: Sequence[Sequence[float]] = ()
    example_path: str | None = None


@dataclass(frozen=True)
class Teach:
    photos: Sequence[tuple[str, Sequence[CountResult]]]
    folder: Path


class Service:
    def __init__(self, counter: ObjectCountingPipeline, on_gpu: OnGpu | None = None) -> None:
        self.default: str = counter.model.config.model_type
        self.counters = {self.default: counter}
        self.taught: OrderedDict[Path, ObjectCountingPipeline] = OrderedDict()
        # By content, so that nobody can reach an encoding without having the photo itself.
        self.kept: OrderedDict[tuple[bytes, int | None], OpenPhoto] = OrderedDict()
        self.places, self.loading = threading.Semaphore(MOST_WAITING), threading.Lock()
        # Each thread that runs a model keeps its own compiled kernels and freed memory.
        worker = ThreadPoolExecutor(1)
        self._run: Callable[[Count | Teach], object] = lambda job: worker.submit(
            self._do, job
        ).result()
        if on_gpu and counter.device.type == "cuda":
            self.counters |= {name: self.counter(name) for name in MODELS}  # ZeroGPU moves them
            self._run = on_gpu(lambda job: self._do(job))

    def counter(self, model: str | Path) -> ObjectCountingPipeline:
        device = str(self.counters[self.default].device)
        if isinstance(model, Path):
            kept = model in self.taught
            return self._keep(model, self.taught.pop(model) if kept else load(model, device))
        if model not in MODELS:
            raise ValueError(f"The model is {' or '.join(MODELS)}.")
        with self.loading:
            if model not in self.counters:
                self.counters[model] = load(model, device)
        return self.counters[model]

    def checked(self, model: str, prompts: Sequence[str], exclude: Sequence[str] = ()) -> list[str]:
        """The prompts to count, which are the model's own if there are none."""
        if max(len(prompts), len(exclude)) > MOST_PROMPTS:
            raise ValueError(f"Name at most {MOST_PROMPTS} things at a time.")
        return self.counter(model).question(prompts or None, exclude).prompts

    def count(self, job: Count) -> list[CountResult]:
        return self._waited(job)  # type: ignore[return-value]

    def teach(self, job: Teach) -> str:
        """Save a taught model in the job's folder, and say how well it did."""
        return str(self._waited(job))

    def _waited(self, job: Count | Teach) -> object:
        if not self.places.acquire(blocking=False):
            raise ValueError("Too many people are counting just now. Try again in a minute.")
        try:
            return raised(self._run(job))
        finally:
            self.places.release()

    def _do(self, job: Count | Teach) -> object:
        """An error is returned, since ZeroGPU would pass on only the name of one that is raised."""
        try:
            return self._count(job) if isinstance(job, Count) else self._teach(job)
        except (OSError, ValueError) as error:
            return ValueError(cause_of(error))

    def _count(self, job: Count) -> list[CountResult]:
        counter = self.counter(job.model)
        shown = self._opened(job.example_path) if job.example_path else None
        options = {"exclude": job.exclude, "examples": job.examples, "example_photo": shown}
        return counter(self._opened(job.path), prompt=list(job.prompts), **options)  # type: ignore[arg-type]

    def _teach(self, job: Teach) -> object:
        photos = ((open_photo(path), results) for path, results in job.photos)
        marked = ([replace(each, image=image) for each in results] for image, results in photos)
        taught = self.counter("quanet").teach(marked)
        save_compact(taught, job.folder)
        return self._keep(job.folder, taught).lesson

    def _keep(self, folder: Path, counter: ObjectCountingPipeline) -> ObjectCountingPipeline:
        self.taught[folder] = counter
        while len(self.taught) > KEPT_TAUGHT:
            self.taught.popitem(last=False)
        return counter

    def _opened(self, path: str) -> OpenPhoto:
        name, page = file_and_page(path)
        with Path(name).open("rb") as file:
            key = hashlib.file_digest(file, "sha256").digest(), page
        self.kept[key] = photo = self.kept.pop(key, None) or OpenPhoto(open_photo(path))
        while len(self.kept) > KEPT_PHOTOS or (len(self.kept) > 1 and self._pixels() > KEPT_PIXELS):
            self.kept.popitem(last=False)
        return photo

    def _pixels(self) -> int:
        return sum(each.image.width * each.image.height for each in self.kept.values())


def cause_of(error: Exception) -> str:
    """An error's message, with no path of the server's."""
    return getattr(error, "strerror", None) or str(error)


def listed(text: str | None) -> list[str]:
    """The different things in "apples, pears"."""
    return list(dict.fromkeys(filter(None, map(str.strip, (text or "").split(",")))))
