"""What the loop needs to train QUANet: a model, its batches and its validation."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from datasets import Dataset
from torch import Tensor

from modeling_quanet import QUANetModel, QUANetProcessor
from modeling_quanet.targets_quanet import spacing_of
from subitize.data.readers import MissingSplitError, read
from subitize.data.schema import labels_by_source, photo_of
from subitize.evaluation import count_cases, summarize
from subitize.training.settings import Settings
from subitize.training.task import Task, gathered, held_apart, sampled, starting_model

from .batches import Batches
from .cutouts import cut_out
from .scenes import scene_of
from .upgrade import upgraded
from .views import RICH_VOCABULARY, ViewSampler

REFERENCE_WORDS = Path(__file__).with_name("reference_words.txt")
RELATED = 0.42  # prompts more alike than this may name the same things
TYPICAL_PHOTOS, SCALE_PHOTOS = 200, 30
OBJECT_TOKENS = 1.7
MOST_UNZOOMED = 60.0
VALIDATION_ABSENT_PROMPTS = 4


def prepare(settings: Settings, accelerator: Accelerator) -> Task:
    photos, held_out = split_photos(settings)
    taught = set().union(*labels_by_source(photos).values())
    words = [word.strip() for word in REFERENCE_WORDS.read_text().split(",")]
    known = sorted(taught)
    model, processor = starting_model(settings, reference_words=len(words), known_words=known)
    processor.prompts(known or ["objects"])  # refuses a label that is too long, before any work
    if model.config.normalize_tokens and isinstance(model.token_norm, torch.nn.Identity):
        pixels = [processor.pixels(photo_of(row), (16, 16)) for row in sampled(photos, 8)]
        model = upgraded(model, known, torch.stack(pixels))
    if settings.start and "zoom_above" not in settings.processor:
        # Its first pass learns such counts, while a closer look at 20 photos' worth of knowledge
        # can take noise for objects.
        most = max((each["count"] for kinds in photos["objects"] for each in kinds), default=0)
        processor.zoom_above = min(2 * most, MOST_UNZOOMED)
    if settings.fit_scale:
        processor.short_side = fitting_side(photos, processor)
    model.freeze_backbones()
    model.to(accelerator.device)

    # A few labels are no absent prompts for each other, and a model would learn to count anything.
    others = words if len(taught) < RICH_VOCABULARY and model.grounder is not None else []
    labels = sorted(taught.union(*photos["uncounted"], others))
    related = {label: {label} for label in labels}
    if model.grounder is not None:
        if settings.start is None:
            model.grounder.typical.copy_(typical_features(model, processor, photos))
            model.grounder.words.copy_(embed(model, processor, words))
        meanings = model.grounder.distinctive(embed(model, processor, labels))
        for label, alike in zip(labels, (meanings @ meanings.T > RELATED).tolist(), strict=True):
            related[label] |= {other for other, near in zip(labels, alike, strict=True) if near}
    views = settings.views
    pasted = views.augment and views.composed_share and views.drawn_share < 1
    cutouts = cut_out(photos, accelerator.device) if pasted else []
    first_pass = processor.short_side * processor.patch_size
    sampler = ViewSampler(photos, cutouts, related, views, first_pass)
    batches = Batches(sampler, processor, settings, model.grounder is not None)

    if model.recogniser is not None:
        every = list(dict.fromkeys([*model.config.known_words, *known]))
        model.config.known_words = every
        model.recogniser.words = model.grounder.distinctive(embed(model, processor, every))
    return Task(model, processor, batches, partial(validate, accelerator, held_out))


def split_photos(settings: Settings) -> tuple[Dataset, Dataset]:
    """Photos to train on and to validate on. Data with no validation split gives up a few."""

    def split(name: str) -> Dataset | None:
        parts = []
        for data in settings.data:
            with suppress(MissingSplitError):
                parts.append(read(data, name))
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


def embed(model: QUANetModel, processor: QUANetProcessor, texts: list[str]) -> Tensor:
    tokens = {name: tensor.to(model.device) for name, tensor in processor.prompts(texts).items()}
    return model.text(**tokens)[0][:, 0]


def typical_features(model: QUANetModel, processor: QUANetProcessor, photos: Dataset) -> Tensor:
    """CLIP's mean patch and photo embeddings."""
    means = []
    for row in sampled(photos, TYPICAL_PHOTOS):
        photo = photo_of(row)
        pixels = processor.pixels(photo, processor.grid_for(photo.width / photo.height))
        means.append(model.text.embed_image(pixels[None].to(model.device)).mean((0, 2, 3)))
    return torch.stack(means).mean(0)


def validate(accelerator: Accelerator, photos: Dataset, counter: Any) -> dict[str, float]:
    """Each photo is counted by exactly one process.

    The score is the mean of the errors on present and absent prompts over the count plus 5, which,
    unlike the MAE, a few dense photos do not decide.
    """
    rows = range(accelerator.process_index, len(photos), accelerator.num_processes)
    cases = gather_object(list(count_cases(counter, photos, rows, VALIDATION_ABSENT_PROMPTS)))
    metrics = summarize(cases)
    errors = [(abs(c.count - c.truth) + (c.absent_count or 0)) / (c.truth + 5) for c in cases]
    return {"score": float(np.mean(errors)), **metrics}
