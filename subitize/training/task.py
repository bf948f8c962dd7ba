"""What the loop needs of a kind of model, and the steps that both kinds share."""

import hashlib
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from datasets import Dataset, concatenate_datasets

from subitize.counting.pages import file_and_page
from subitize.counting.pipeline import ObjectCountingPipeline
from subitize.counting.precision import fast_attention
from subitize.models.families import FAMILIES, Model, Processor
from subitize.models.loading import (
    fitted,
    load_counter,
    pretrained,
    rebuilt,
    settings_of,
    trained_tensors,
    untrained,
)

from .run import Checkpoint
from .settings import Settings

HELD_OUT_SHARE = 0.2


type Batch = Mapping[str, object]  # the arguments of a model's `forward`
type Metrics = dict[str, float]  # with a "score" to minimise


@dataclass(frozen=True)
class Task:
    model: Model
    processor: Processor
    batches: torch.utils.data.Dataset[Batch]  # endless; the seed and an index decide each
    validate: Callable[[ObjectCountingPipeline], Metrics]
    data: str  # the `digest` of its photos
    weights: Callable[[Model], dict[str, torch.Tensor]] = trained_tensors  # to average and keep
    arithmetic: Callable[[torch.device], AbstractContextManager[object]] = fast_attention


def starting_model(
    settings: Settings, resumed: Checkpoint | None, **own: object
) -> tuple[Model, Processor]:
    """A new model and processor, or those of `settings.start` with the recipe's changes.

    `own` are settings from the data, for a model that lacks them.
    """
    family = FAMILIES[settings.family]
    if resumed and (blueprint := resumed["blueprint"]):
        config = family.changed_config(family.config_class(**blueprint["config"]), **settings.model)
        processor = family.new_processor(config, **blueprint["processor"] | settings.processor)
        return fitted(config, pretrained(config) | resumed["weights"]), processor
    if settings.start is None:
        config = family.new_config(**own | settings.model)
        return untrained(config), family.new_processor(config, **settings.processor)
    counter = load_counter(settings.start, "cpu")
    old, kept = counter.model.config, settings_of(counter.processor)
    if old.model_type != settings.family:
        raise ValueError(f"This recipe trains {settings.family}, which {settings.start} is not.")
    if unknown := settings.processor.keys() - kept.keys():
        raise ValueError(f"The processor has no setting named {min(unknown)}.")
    if getattr(old, "lessons", None):
        raise ValueError(
            f"{settings.start} was taught, and training would spoil its lessons. Start from the "
            "model that it was taught from, or teach it more with `subitize teach`."
        )
    # The recogniser came with the token norm, so a recipe that adds the one adds the other.
    lacking = settings.model.get("normalize_tokens") and not old.normalize_tokens
    added = {k: v for k, v in own.items() if lacking and not getattr(old, k)}
    config = family.changed_config(old, **added | settings.model)
    processor = counter.processor
    if vars(config).get("text_backbone") != vars(old).get("text_backbone"):
        processor = family.new_processor(config, **kept)
    vars(processor).update(settings.processor)
    return rebuilt(counter.model, config), processor


def digest(*parts: Dataset) -> str:
    """Changes with the photos' names and sizes and with their labels, but not with their folder."""
    total = hashlib.sha256()
    for row in chain(*parts):
        image = row.pop("image")
        file = Path(file_and_page(image["path"] or "")[0])
        size = len(image["bytes"]) if image["bytes"] else file.stat().st_size
        total.update(json.dumps([file.name, size, row["objects"], row["uncounted"]]).encode())
    return total.hexdigest()


def gathered(parts: Sequence[Dataset], settings: Settings) -> Dataset | None:
    """The parts as one, less the excluded sources; None if nothing is left."""
    if not parts:
        return None
    photos = concatenate_datasets(list(parts))
    kept = [i for i, name in enumerate(photos["source"]) if name not in settings.exclude_sources]
    return photos.select(kept) if kept else None


def sampled(photos: Dataset, most: int | None) -> Dataset:
    return photos.select(sorted(np.random.default_rng(0).permutation(len(photos))[:most]))


def held_apart(photos: Dataset, most: int | None) -> tuple[Dataset, Dataset]:
    """The photos to train on, and a seeded few that only judge the result."""
    if len(photos) < 2:
        raise ValueError("Training needs at least two photos: one to learn from and one to check.")
    number = min(max(1, round(HELD_OUT_SHARE * len(photos))), most or len(photos))
    print(f"Holding out {number} of {len(photos)} photos to check the result.", file=sys.stderr)
    order = np.random.default_rng(0).permutation(len(photos))
    return photos.select(sorted(order[number:])), photos.select(sorted(order[:number]))
