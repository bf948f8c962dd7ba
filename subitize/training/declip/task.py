"""What the loop needs to train DE-CLIP. Nothing here reads a label."""

from functools import partial

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object, send_to_device
from datasets import Dataset

from modeling_declip import DECLIPModel, DECLIPProcessor
from subitize.counting.pipeline import ObjectCountingPipeline
from subitize.data.folders import is_clip
from subitize.data.readers import read_unlabelled
from subitize.training.run import Checkpoint
from subitize.training.settings import Settings
from subitize.training.task import (
    Batch,
    Metrics,
    Task,
    digest,
    gathered,
    held_apart,
    sampled,
    starting_model,
)

from .batches import DetectedCrowds, NestedCrops
from .clips import photos_of_clip
from .crowds import CrowdSampler
from .detections import detect

VALIDATION_VIEWS = 4  # of each held-out photo


def prepare(settings: Settings, accelerator: Accelerator, resumed: Checkpoint | None) -> Task:
    photos = gathered(
        [(photos_of_clip if is_clip(data) else read_unlabelled)(data) for data in settings.data],
        settings,
    )
    if photos is None:
        raise ValueError("None of the data has photos to train on.")
    photos, held_out = held_apart(sampled(photos, settings.max_photos), settings.validation_photos)
    model, processor = starting_model(settings, resumed)
    assert isinstance(model, DECLIPModel) and isinstance(processor, DECLIPProcessor)
    model.freeze_backbones()
    model.to(accelerator.device)

    def batches(photos: Dataset, settings: Settings) -> torch.utils.data.Dataset[Batch]:
        if not model.config.scale_weight:
            return NestedCrops(photos, processor, settings)
        sampler = CrowdSampler(photos, detect(photos, model, processor), settings.views)
        return DetectedCrowds(sampler, processor, settings, model.clip.visual.grid_size[0])

    plain = settings.views.model_copy(update={"mosaic_share": 0, "composed_share": 0})
    checks = batches(held_out, settings.model_copy(update={"views": plain, "seed": 0}))
    number = max(1, VALIDATION_VIEWS * len(held_out) // settings.batch_size)
    return Task(
        model,
        processor,
        batches(photos, settings),
        partial(validate, accelerator, checks, number),
        digest(photos, held_out),
    )


@torch.no_grad()
def validate(
    accelerator: Accelerator,
    batches: torch.utils.data.Dataset[Batch],
    number: int,
    counter: ObjectCountingPipeline,
) -> Metrics:
    """The score is the model's own loss on fixed views of the held-out photos."""
    model = counter.model.eval()
    own = range(accelerator.process_index, number, accelerator.num_processes)
    with accelerator.autocast():
        losses = [model(**send_to_device(batches[i], accelerator.device)).loss.item() for i in own]
    return {"score": float(np.mean(gather_object(losses)))}
