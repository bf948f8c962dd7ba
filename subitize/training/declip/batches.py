"""Turns photos and composed crowds into DE-CLIP's batches."""

import numpy as np
import torch
from datasets import Dataset
from PIL import Image
from torch import Tensor

from modeling_declip import DECLIPProcessor
from modeling_declip.processing_declip import nested_crops
from subitize.data.schema import floats
from subitize.training.settings import Settings
from subitize.training.task import Batch

from .crowds import Crowd, CrowdSampler
from .detections import reduced

SPREAD = 0.7  # of a head's width: about how far off the detector places it


class NestedCrops(torch.utils.data.Dataset[Batch]):
    """The paper's batches: the centred crops of whole photos."""

    def __init__(self, photos: Dataset, processor: DECLIPProcessor, settings: Settings) -> None:
        self.photos, self.processor, self.settings = photos, processor, settings

    def __getitem__(self, index: int) -> Batch:
        rng = np.random.default_rng([self.settings.seed, index])
        rows = rng.integers(len(self.photos), size=self.settings.batch_size).tolist()
        return dict(self.processor([reduced(self.photos[row]) for row in rows], training=True))


class DetectedCrowds(torch.utils.data.Dataset[Batch]):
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

    def __getitem__(self, index: int) -> Batch:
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
