"""Teaches a counter from a few marked photos."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from accelerate import Accelerator

from modeling_quanet import QUANetModel, QUANetProcessor
from subitize.counting.pipeline import ObjectCountingPipeline
from subitize.counting.precision import fast_precision
from subitize.counting.region import polygon_of
from subitize.data.schema import floats
from subitize.models.loading import counter_for
from subitize.training.loop import copy_into, fit
from subitize.training.run import Progress
from subitize.training.settings import Settings, parse_settings
from subitize.training.task import Task

from .arguments import Batch, labelled_boxes
from .crops import Cropper
from .lessons import with_lesson
from .marked import Marked, masked, names_in, scenes_in, with_sizes
from .replay import Replayed
from .scenes import NO_MARKS, Scene

RECIPE = ["--recipe", "teach", "--data", "-", "--output", "-"]
BEFORE_CHECK = 0.55  # of the budget, which is spent without what is held out
CHECKED = 3  # photos on which the start is measured
CLOSE, FAR = 0.25, 0.4  # errors of the start: from the second on, it learns at the full rate
LEAST_RATE = 0.15
WHOLE_PHOTO_FROM = 3  # with fewer photos, a third of one is held out


@dataclass(frozen=True)
class Outcome:
    """The errors are summed over the names, as a share of the objects that were held out."""

    names: list[str]
    photos: int
    held_out: str
    before: float
    after: float

    def __str__(self) -> str:
        return (
            f"Taught {', '.join(self.names)} from {self.photos} photo{'s' * (self.photos > 1)}. "
            f"Error on {self.held_out}, held out at first: {self.before:.0%} before, "
            f"{self.after:.0%} after."
        )


class LessonBatches(torch.utils.data.Dataset[Batch]):
    """Crops in the photos' own colours, in which the objects of all names are one kind."""

    def __init__(
        self,
        scenes: Sequence[Scene],
        processor: QUANetProcessor,
        settings: Settings,
        model: QUANetModel,
    ) -> None:
        self.scenes = [Scene(s.image, {"": sum(s.marks.values(), NO_MARKS)}) for s in scenes]
        self.processor, self.settings, self.lessons = processor, settings, model.config.lessons
        self.cropped = Cropper(settings.views, processor.short_side * processor.patch_size)

    def __getitem__(self, index: int) -> Batch:
        rng, number = np.random.default_rng([self.settings.seed, index]), self.settings.batch_size
        (rows, columns), patch = self.settings.views.sides, self.processor.patch_size
        scenes = (self.scenes[(index * number + n) % len(self.scenes)] for n in range(number))
        views = [self.cropped(rng, scene, (columns * patch, rows * patch)) for scene in scenes]
        marks, prompt = [view.marks[""] for view in views], self.lessons[-1]["prompt"]
        boxes = [labelled_boxes(each, patch) for each in marks]
        counts = [each.count for each in marks]
        labels = self.processor.labels(["objects"] * number, counts, boxes, (rows, columns))
        del labels["factual"]  # the quantity prompts train only the encoder
        pixels = torch.from_numpy(np.stack([np.asarray(view.image) for view in views]))
        batch = Batch(
            pixel_values=pixels.permute(0, 3, 1, 2), labels=labels, lesson=len(self.lessons) - 1
        )
        if prompt:
            tokens = self.processor.prompts([prompt] * number)
            batch["input_ids"], batch["attention_mask"] = tokens.values()
            batch["clip_tokens"] = int(rng.choice(self.settings.views.clip_tokens))
        return batch


def teach(counter: ObjectCountingPipeline, data: Marked) -> ObjectCountingPipeline:
    config = counter.model.config
    if not (getattr(config, "takes_examples", False) and config.object_head):
        raise ValueError('This model cannot be taught. Teach the one named "quanet".')
    scenes = [with_sizes(scene, counter) for scene in scenes_in(data)]
    # The start has seen none of these photos, so its error on them is a fair one.
    error = np.median(
        [error_of(counter, each, names_in(scenes), None) for each in scenes[:CHECKED]]
    )
    model = with_lesson(counter, scenes, bool(error < CLOSE))
    taught = counter_for(model, copy.copy(cast(QUANetProcessor, counter.processor)), counter.device)
    taught.exact, names = counter.exact, model.config.lessons[-1]["names"]
    taught.predictor().check(names, [], False)
    settings, (rest, held, region) = parse_settings(RECIPE), held_apart(scenes)
    settings.learning_rate *= float(np.clip(error / FAR, LEAST_RATE, 1))

    before = error_of(counter, held, names, region)
    tune(taught, rest, settings, BEFORE_CHECK)
    after = error_of(taught, held, names, region)
    tune(taught, scenes, settings.model_copy(update={"seed": 1}), 1 - BEFORE_CHECK)

    model.requires_grad_(True)  # as a loaded model is
    part = "one photo" if region is None else "a third of one photo"
    taught.lesson = Outcome(names, len(scenes), part, before, after)
    taught.card = f"# A taught model\n\n{taught.lesson} For other names, it is the model below."
    taught.card += f"\n\n{counter.details() or ''}"
    return taught


def held_apart(scenes: list[Scene]) -> tuple[list[Scene], Scene, np.ndarray | None]:
    """The scenes to learn from at first, the one to check on, and the box in it if not all."""
    ranked = sorted(scenes, key=lambda scene: sum(each.count for each in scene.marks.values()))
    if (
        len(full := [s for s in ranked if any(m.count for m in s.marks.values())])
        >= WHOLE_PHOTO_FROM
    ):
        held = full[len(full) // 2]
        return [scene for scene in scenes if scene is not held], held, None
    *rest, held = ranked
    (width, height), points = held.image.size, sum(held.marks.values(), NO_MARKS).points
    edge = float(np.clip(np.quantile(points[:, 0], 2 / 3) - 0.01, 2, width - 2))
    left = masked(held, polygon_of((0, 0, edge, height)))
    marks = {
        k: each.inside(floats([0, 0]), floats([edge, height])) for k, each in held.marks.items()
    }
    return [*rest, Scene(left.image, marks)], held, floats([edge, 0, width, height])


def error_of(
    counter: ObjectCountingPipeline, scene: Scene, names: list[str], box: np.ndarray | None
) -> float:
    edge = 0 if box is None else box[0]
    truths = [(scene.marks.get(name, NO_MARKS).points[:, 0] >= edge).sum() for name in names]
    counts = [each.count for each in counter(scene.image, names, region=box)]
    return float(np.abs(np.subtract(counts, truths)).sum() / max(1, sum(truths)))


def tune(
    counter: ObjectCountingPipeline, scenes: list[Scene], settings: Settings, share: float
) -> None:
    """Spend this share of the budget on the last lesson."""
    model, processor = cast(QUANetModel, counter.model), cast(QUANetProcessor, counter.processor)
    budget = {
        "steps": round(share * (settings.steps or 0)),
        "minutes": share * (settings.minutes or 0),
    }
    settings, progress = settings.model_copy(update=budget), Progress()
    batches = Replayed(
        LessonBatches(scenes, processor, settings, model), model, settings.uses, settings.seed
    )
    weights = {name: each.detach() for name, each in model.lessons[-1].named_parameters()}
    task = Task(
        model, processor, batches, lambda _: {"score": 0}, "", lambda _: weights, fast_precision
    )
    with torch.random.fork_rng(), torch.enable_grad():
        fit(settings, Accelerator(device_placement=False), task, progress)
    copy_into(weights, progress.best)
    model.eval()
