"""Finds people without labels: DETR looks at ever smaller windows until it is sure of one.

DETR knows people from COCO, whose photos mark a dozen or so at most. So it is right only where it
sees few, and it often reports nobody in a dense crowd. Plain CLIP tells that from an empty place.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np
import torch
from datasets import Dataset
from PIL import Image
from torchvision.ops import box_convert
from tqdm import tqdm
from transformers import DetrForObjectDetection

from modeling_declip import DECLIPModel, DECLIPProcessor
from modeling_quanet.encoders_quanet import normalized
from subitize.counting.precision import fast_precision
from subitize.data.schema import Floats, Row, floats, photo_of
from subitize.models.loading import quiet
from subitize.training.cache import Arrays, cached
from subitize.training.thinning import unshadowed

DETR = "facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
PERSON = 1  # its class number
DETR_SIDE = 320
LARGEST_SIDE = 1280  # of a photo, as it is searched and trained on
CELL_SIDES = 56, 420  # pixels. A window is a cell and a margin, in which heads do not count
MARGIN = 0.25
MAYBE, LIKELY, SURE = 0.3, (0.72, 0.33), 0.9  # DETR's confidence
CLEAR_SHARE = 0.33  # sure people among the possible ones, for a window that needs no closer look
MOST_PEOPLE = 14, 44  # possible people in a window that is clear, and in one that is believed
CROWDS = ("a huge dense crowd of people", "a crowd of people")
OTHERS = (
    *("a few people", "a person", "a blurry photo", "trees", "a building", "the ground"),
    *("the sky", "a wall", "an object", "a pattern", "darkness"),
)
BATCH = 16


@dataclass(frozen=True)
class Detections:
    """In pixels of the photo as `reduced` gives it."""

    heads: Floats  # (N, 3) x, y and width
    portraits: Floats  # (M, 3) those of the heads that are sure and show their shoulders
    unsure: Floats  # (K, 4) boxes in which the people could not be counted


def reduced(row: Row) -> Image.Image:
    photo = photo_of(row)
    photo.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    return photo


def split(box: Floats, rows: int, columns: int) -> list[Floats]:
    xs, ys = np.linspace(box[0], box[2], columns + 1), np.linspace(box[1], box[3], rows + 1)
    cells = product(range(rows), range(columns))
    return [floats([xs[j], ys[i], xs[j + 1], ys[i + 1]]) for i, j in cells]


class Detector:
    def __init__(self, model: DECLIPModel, processor: DECLIPProcessor) -> None:
        self.clip, self.processor = model, processor

    @cached_property
    def detr(self) -> torch.nn.Module:
        with quiet(keep_bars=True):
            model: torch.nn.Module = DetrForObjectDetection.from_pretrained(
                DETR[0], revision=DETR[1], use_safetensors=True
            )
        return model.to(self.clip.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.inference_mode()
    def people(self, photo: Image.Image, windows: list[Floats]) -> tuple[Floats, Floats]:
        """Each window's person scores (W, Q), and their boxes (W, Q, 4) from 0 to 1."""
        crops = [photo.resize((DETR_SIDE,) * 2, box=tuple(w.tolist())) for w in windows]
        rgb = torch.from_numpy(np.array(crops)).to(self.clip.device).permute(0, 3, 1, 2)
        with fast_precision(rgb.device):
            output = self.detr(normalized(rgb))
        boxes = box_convert(output.pred_boxes.float(), "cxcywh", "xyxy")
        return output.logits.float().softmax(-1)[..., PERSON].cpu().numpy(), boxes.cpu().numpy()

    def crowded(self, photo: Image.Image, windows: list[Floats]) -> list[bool]:
        """Whether plain CLIP sees a crowd in each window."""
        tiles = torch.stack([self.processor.pixels(photo, tuple(w.tolist())) for w in windows])
        sentences = [f"a photo of {thing}" for thing in CROWDS + OTHERS]
        belief = self.clip.plain_similarities(tiles.to(self.clip.device), sentences).softmax(1)
        return (belief[:, : len(CROWDS)].sum(1) > 0.6).tolist()

    def __call__(self, photo: Image.Image) -> Arrays:
        size = floats(photo.size)
        cells = split(
            floats([0, 0, *size]), *np.ceil(size[::-1] / min(CELL_SIDES[1], *size)).astype(int)
        )
        found: dict[str, list[Floats]] = {"heads": [], "portraits": [], "unsure": []}
        while cells:
            batch, cells = floats(cells[:BATCH]), cells[BATCH:]
            sides = batch[:, 2:] - batch[:, :2]
            windows = (batch + MARGIN * np.hstack([-sides, sides])).clip(0, np.tile(size, 2))
            scores, boxes = self.people(photo, list(windows))
            maybe, sure = (scores > MAYBE).sum(1), (scores > SURE).sum(1)
            clear = (maybe <= MOST_PEOPLE[0]) & (sure >= CLEAR_SHARE * (maybe - 2))
            smallest = sides.prod(1) < (2 * CELL_SIDES[0]) ** 2
            believed = clear | (smallest & (maybe <= MOST_PEOPLE[1]))
            if (doubted := believed & (sure < np.maximum(3, maybe / 10))).any():
                believed[doubted] = np.logical_not(self.crowded(photo, list(windows[doubted])))
            for i, cell in enumerate(batch):
                if believed[i]:
                    heads, portraits = heads_in(cell, windows[i], scores[i], boxes[i])
                    found["heads"] += list(heads)
                    found["portraits"] += list(portraits)
                elif smallest[i]:
                    found["unsure"].append(cell)
                else:
                    cells += split(cell, 2, 2)
        return {k: floats(rows).reshape(-1, 3 + (k == "unsure")) for k, rows in found.items()}


def heads_in(cell: Floats, window: Floats, scores: Floats, boxes: Floats) -> tuple[Floats, Floats]:
    """The heads and portraits in a cell, from the people in its window. A head tops its box."""
    headless = (boxes[:, 1] < 0.015) & (boxes[:, 3] < 0.9 if window[1] == 0 else True)
    uncut = (boxes[:, :3] > 0.02).all(1) & (boxes[:, :3] < 0.98).all(1)
    left, top, right, bottom = (
        boxes * np.tile(window[2:] - window[:2], 2) + np.tile(window[:2], 2)
    ).T
    width, height = right - left, bottom - top
    side = np.minimum(0.5 * width, 0.6 * height)
    heads = np.column_stack([(left + right) / 2, top + 0.55 * side, side])
    inside = ((heads[:, :2] >= cell[:2]) & (heads[:, :2] < cell[2:])).all(1) & ~headless
    upright = (height > 0.9 * width) & (side >= 9)
    # The more people a window holds, the less sure DETR is of each.
    likely = inside & (scores > np.interp((scores > MAYBE).sum(), MOST_PEOPLE, LIKELY))
    kept = heads[likely][np.argsort(-scores[likely])]
    kept = kept[unshadowed(kept[:, :2], 0.35 * kept[:, 2])]
    return kept, heads[inside & uncut & upright & (scores > SURE)]


def detect(photos: Dataset, model: DECLIPModel, processor: DECLIPProcessor) -> list[Detections]:
    detector = Detector(model, processor)

    def search(row: Row) -> Arrays:
        return detector(reduced(row))

    return [
        Detections(**cached("people-1", row, b"", partial(search, row)))
        for row in tqdm(photos, desc="Looking for people", delay=2, mininterval=1)
    ]
