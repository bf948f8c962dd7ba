"""What the loop needs of a kind of model, and the steps that both kinds share."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from datasets import Dataset, concatenate_datasets

from subitize.models.families import FAMILIES
from subitize.models.loading import load_counter, untrained

from .settings import Settings

HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Task:
    model: Any
    processor: Any
    batches: Any  # an endless series, each batch decided by the seed and its index
    validate: Callable[[Any], dict[str, float]]  # a counter's metrics, with a "score" to minimise


def starting_model(settings: Settings, **own: Any) -> tuple[Any, Any]:
    """A new model and processor, or those of `settings.start` with the recipe's changes."""
    family = FAMILIES[settings.family]
    if settings.start is None:
        config = family.new_config(**own | settings.model)
        return untrained(config), family.new_processor(config, **settings.processor)
    counter: Any = load_counter(settings.start, "cpu")
    if counter.model.config.model_type != settings.family:
        raise ValueError(f"This recipe trains {settings.family}, which {settings.start} is not.")
    for target, changes in (
        (counter.model.config, settings.model),
        (counter.processor, settings.processor),
    ):
        for name, value in changes.items():
            if not hasattr(target, name):
                raise ValueError(f"{type(target).__name__} has no setting named {name}.")
            setattr(target, name, value)
    return counter.model, counter.processor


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
