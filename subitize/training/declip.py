"""What the loop needs to train DE-CLIP. Nothing here reads a label."""

from functools import partial
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object, send_to_device
from datasets import Dataset
from PIL import Image
from torch import Tensor

from modeling_declip import DECLIPProcessor
from modeling_declip.processing_declip import nested_crops
from subitize.data.crowds import Crowd, CrowdSampler
from subitize.data.detections import detect, reduced
from subitize.data.readers import read_unlabelled
from subitize.data.schema import floats

from .settings import Settings
from .task import Task, gathered, held_apart, sampled, starting_model

VALIDATION_VIEWS = 4  # of each held-out photo
SPREAD = 0.7  # of a head's width: about how far off the detector places it


def prepare(settings: Settings, accelerator: Accelerator) -> Task:
    photos = gathered([read_unlabelled(data) for data in settings.data], settings)
    if photos is None:
        raise ValueError("None of the data has photos to train on.")
    photos, held_out = held_apart(sampled(photos, settings.max_photos), settings.validation_photos)
    model, processor = starting_model(settings)
    model.freeze_backbones()
    model.to(accelerator.device)

    def batches(photos: Dataset, settings: Settings) -> Any:
        if not model.config.scale_weight:
            return NestedCrops(photos, processor, settings)
        sampler = CrowdSampler(photos, detect(photos, model, processor), settings.views)
        return DetectedCrowds(sampler, processor, settings, model.clip.visual.grid_size[0])

    plain = settings.views.model_copy(update={"mosaic_share": 0, "composed_share": 0})
    checks = batches(held_out, settings.model_copy(update={"views": plain, "seed": 0}))
    number = max(1, VALIDATION_VIEWS * len(held_out) // settings.batch_size)
    return Task(
        model, processor, batches(photos, settings), partial(validate, accelerator, checks, number)
    )


@torch.no_grad()
def validate(accelerator: Accelerator, batches: Any, number: int, counter: Any) -> dict[str, float]:
    """The score is the model's own loss on fixed views of the held-out photos."""
    model = counter.model.eval()
    own = range(accelerator.process_index, number, accelerator.num_processes)
    with accelerator.autocast():
        losses = [model(**send_to_device(batches[i], accelerator.device)).loss.item() for i in own]
    return {"score": float(np.mean(gather_object(losses)))}


class NestedCrops(torch.utils.data.Dataset[dict[str, Any]]):
    """The paper's batches: the centred crops of whole photos."""

    def __init__(self, photos: Dataset, processor: DECLIPProcessor, settings: Settings) -> None:
        self.photos, self.processor, self.settings = photos, processor, settings

    def __getitem__(self, index: int) -> dict[str, Any]:
        rng = np.random.default_rng([self.settings.seed, index])
        rows = rng.integers(len(self.photos), size=self.settings.batch_size).tolist()
        return dict(self.processor([reduced(self.photos[row]) for row in rows], training=True))


class DetectedCrowds(torch.utils.data.Dataset[dict[str, Any]]):
    """Nested crops of drawn views, with the detector's people as a density map."""

    def __init__(
        self, sampler: CrowdSampler, processor: DECLIPProcessor, settings: Settings, cells: int
    ) -> None:
        self.sampler, self.processor, self.settings, self.cells = (
            sampler,
            processor,
            settings,
            cells,
        )

    def __getitem__(self, index: int) -> dict[str, Any]:
        rng = np.random.default_rng([self.settings.seed, index])
        side = self.processor.tile_side * 3 // 2
        crowds = [self.sampler.draw(rng, side) for _ in range(self.settings.batch_size)]
        whole = (0, 0, side, side)
        boxes = nested_crops(whole, self.processor.crops)
        maps = [[patch_targets(crowd, box, self.cells) for box in boxes] for crowd in crowds]
        density, known = (
            torch.stack([torch.cat([crop[kind] for crop in row], 1) for row in maps])
            for kind in range(2)
        )
        rows = [self.processor.crop_row(Image.fromarray(c.pixels), whole) for c in crowds]
        return {"pixel_values": torch.stack(rows), "labels": {"density": density, "known": known}}


def patch_targets(crowd: Crowd, box: tuple[float, ...], cells: int) -> tuple[Tensor, Tensor]:
    """The people in each patch of a square box, and whether that is known."""
    scale = cells / (box[2] - box[0])
    heads = torch.from_numpy((crowd.heads - floats([*box[:2], 0])) * scale)
    heads = heads[((heads[:, :2] >= 0) & (heads[:, :2] < cells)).all(1)]
    sigma = (SPREAD * heads[:, 2:]).clamp(0.45, 1.5)
    across, down = (
        (-0.5 * ((torch.arange(cells) + 0.5 - heads[:, [axis]]) / sigma) ** 2).clamp(-30).softmax(1)
        for axis in range(2)
    )
    known = Image.fromarray(crowd.known * np.uint8(255))
    share = np.array(known.resize((cells, cells), Image.Resampling.BOX, box))  # type: ignore[arg-type]
    return down.T @ across, torch.from_numpy(share > 230)
