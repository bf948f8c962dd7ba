"""What the loop needs to train QUANet: a model, its batches and its validation."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from accelerate import Accelerator
from accelerate.utils import gather_object
from datasets import Dataset

from modeling_quanet import QUANetModel, QUANetProcessor
from modeling_quanet.targets_quanet import spacing_of
from subitize.counting.pipeline import ObjectCountingPipeline
from subitize.data.readers import MissingSplitError, read
from subitize.data.schema import labels_by_source
from subitize.evaluation import Asking, count_cases, summarize
from subitize.training.run import Checkpoint
from subitize.training.settings import Settings
from subitize.training.task import (
    Metrics,
    Task,
    digest,
    gathered,
    held_apart,
    sampled,
    starting_model,
)

from .batches import Batches
from .cutouts import cut_out
from .replay import Replayed
from .scenes import scene_of
from .stamps import read_stamps
from .views import RICH_VOCABULARY, ViewSampler
from .vocabulary import REFERENCE_WORDS, related_labels, teach_words

SCALE_PHOTOS = 30
OBJECT_TOKENS = 1.7
MOST_UNZOOMED = 60.0
VALIDATION_ABSENT_PROMPTS = 4


def prepare(settings: Settings, accelerator: Accelerator, resumed: Checkpoint | None) -> Task:
    photos, held_out = split_photos(settings, accelerator.is_main_process)
    taught = set().union(*labels_by_source(photos).values())
    words, known = REFERENCE_WORDS, sorted(taught)
    model, processor = starting_model(
        settings, resumed, reference_words=len(words), known_words=known
    )
    assert isinstance(model, QUANetModel) and isinstance(processor, QUANetProcessor)
    processor.prompts(known or ["objects"])  # refuses a label that is too long, before any work
    if settings.start and "zoom_above" not in settings.processor:
        # Its first pass learns such counts, while a closer look at 20 photos' worth of knowledge
        # can take noise for objects.
        most = max((each["count"] for kinds in photos["objects"] for each in kinds), default=0)
        processor.zoom_above = min(2 * most, MOST_UNZOOMED)
    if settings.fit_scale:
        processor.short_side = fitting_side(photos, processor)
    model.freeze_backbones()
    if not settings.encoder_learning_rate:
        model.vision.requires_grad_(False)
    model.to(accelerator.device)

    # A few labels are no absent prompts for each other, and a model would learn to count anything.
    others = words if len(taught) < RICH_VOCABULARY and model.grounder is not None else []
    views = settings.views
    pasted = views.augment and views.composed_share and views.drawn_share < 1
    stamps = [each for path in views.stamps if pasted for each in read_stamps(Path(path))]
    labels = sorted(taught.union(*photos["uncounted"], others, (each.label for each in stamps)))
    teach_words(model, processor, photos, known)
    related = related_labels(model, processor, labels)
    cutouts = cut_out(sampled(photos, views.cut_photos), accelerator.device) if pasted else []
    first_pass = processor.short_side * processor.patch_size
    if not model.config.takes_examples:
        settings = settings.model_copy(deep=True)
        settings.views.unnamed_share = settings.views.example_share = 0
    sampler = ViewSampler(photos, cutouts, related, views, first_pass, stamps)
    batches = Batches(sampler, processor, settings, model.grounder is not None)
    series = (
        Replayed(batches, model, settings.uses, settings.seed) if settings.uses > 1 else batches
    )
    return Task(
        model, processor, series, partial(validate, accelerator, held_out), digest(photos, held_out)
    )


def split_photos(settings: Settings, announce: bool = False) -> tuple[Dataset, Dataset]:
    """Photos to train on and to validate on. Data with no validation split gives up a few."""

    def split(name: str) -> Dataset | None:
        parts = []
        for data in settings.data:
            with suppress(MissingSplitError):
                parts.append(read(data, name, announce))
        return gathered(parts, settings)

    photos, held_out = split("train"), split(settings.validation_split)
    if photos is None:
        raise ValueError("None of the data has photos in a train split.")
    if held_out is None:
        return held_apart(sampled(photos, settings.max_photos), settings.validation_photos)
    return sampled(photos, settings.max_photos), sampled(held_out, settings.validation_photos)


def fitting_side(photos: Dataset, processor: QUANetProcessor) -> int:
    """The first pass's short side, raised so that these photos' typical object has room."""
    shares = [
        np.median(spacing_of(marks.points, marks.sizes)) / min(scene.image.size)
        for scene in map(scene_of, sampled(photos, SCALE_PHOTOS))
        for marks in scene.marks.values()
        if marks.count and marks.located
    ]
    wanted = OBJECT_TOKENS / np.median(shares) if shares else 0
    return round(max(processor.short_side, min(wanted, processor.tile_side)))


def validate(accelerator: Accelerator, photos: Dataset, counter: ObjectCountingPipeline) -> Metrics:
    """Each photo is counted by exactly one process.

    The score is the mean of the errors on present and absent prompts over the count plus 5, which,
    unlike the MAE, a few dense photos do not decide.
    """
    rows = range(accelerator.process_index, len(photos), accelerator.num_processes)
    cases = gather_object(
        list(count_cases(counter, photos, rows, Asking(VALIDATION_ABSENT_PROMPTS)))
    )
    metrics = summarize(cases)
    errors = [(abs(c.count - c.truth) + (c.absent_count or 0)) / (c.truth + 5) for c in cases]
    return {"score": float(np.mean(errors)), **metrics}
