"""Prepares photos for `DECLIPModel`, and refuses prompts that are not about people."""

import math
import re
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers import BatchFeature, ProcessorMixin
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from .hub_declip import PrivateByDefault

type Box = tuple[float, float, float, float]

MOST_TILES_A_SIDE = 24
LONGEST_PROMPT = 1000  # characters
PEOPLE = re.compile(
    r"(?:(?:how many|count|number|photo|size|all|of|the|a|crowds?) )*"
    r"(?:people|persons?|crowds?|humans?|human heads?|heads?|pedestrians?|everyone|everybody)"
    r"(?: (?:are|is|there|do|can|you|see|in|the|this|photo|picture|image|crowd))*"
)


def nested_crops(box: Box, number: int) -> list[Box]:
    """Equation 1: crops about the centre of `box`, from 1 / `number` of its size to all of it."""
    left, top, right, bottom = box
    insets = [(1 - (i + 1) / number) / 2 for i in range(number)]
    width, height = right - left, bottom - top
    return [
        (left + k * width, top + k * height, right - k * width, bottom - k * height) for k in insets
    ]


class DECLIPProcessor(PrivateByDefault, ProcessorMixin):
    """Resizes a photo to a grid of about `grid` x `grid` tiles, which cover all of it.

    The predictor looks at a tile again, as four, while it holds more than `zoom_above` people.
    With 0 it never does. `crops` is the number of nested crops that train, and `fixed_ranks`
    whether crop i always takes number i. A count times `error_range` is the range of the truth.
    """

    def __init__(
        self,
        tile_side: int = 224,
        grid: int = 3,
        zoom_above: float = 0,
        crops: int = 6,
        fixed_ranks: bool = True,
        error_range: Sequence[float] = (0.9, 1.6),
    ) -> None:
        super().__init__()
        self.tile_side = tile_side
        self.grid = grid
        self.zoom_above = zoom_above
        self.crops = crops
        self.fixed_ranks = fixed_ranks
        self.error_range = error_range

    def __call__(  # type: ignore[override]
        self,
        images: Image.Image | Sequence[Image.Image],
        text: str | Sequence[str] = "people",
        training: bool = False,
        return_tensors: str = "pt",
    ) -> BatchFeature:
        """Prepare photos, which share their mean shape.

        With `training`, each becomes a row of nested crops, with the `labels` that give a loss.
        """
        if return_tensors != "pt":
            raise ValueError('DECLIPProcessor returns PyTorch tensors only: return_tensors="pt".')
        self.check_prompts([text] if isinstance(text, str) else text)
        photos = [images] if isinstance(images, Image.Image) else list(images)
        data: dict[str, dict[str, Tensor]] = {}
        if training:
            pixels = [self.crop_row(photo, central_square(photo.size)) for photo in photos]
            ranks = torch.arange(self.crops).repeat(len(photos), 1)
            data["labels"] = {"ranks": ranks} if self.fixed_ranks else {}
        else:
            aspect = math.exp(np.mean([math.log(p.width / p.height) for p in photos]))
            pixels = [self.pixels(p, (0, 0, *p.size), self.grid_for(aspect)) for p in photos]
        return BatchFeature({"pixel_values": torch.stack(pixels), **data})

    @staticmethod
    def check_prompts(texts: Sequence[str]) -> None:
        """Raise ValueError unless each prompt asks for all the people."""
        for text in texts:
            if not (words := " ".join(text.lower().split()).strip(" .?!")):
                raise ValueError('The prompt is empty. DE-CLIP counts "people".')
            if len(words) > LONGEST_PROMPT or not PEOPLE.fullmatch(words):
                raise ValueError(
                    f'DE-CLIP counts only "people", all of them. To count "{text[:80]}", use '
                    'QUANet: the model named "quanet".'
                )

    def grid_for(self, aspect: float) -> tuple[int, int]:
        """Rows and columns of nearly square tiles, for a photo's width over height."""
        ratio = max(aspect, 1 / aspect)
        short = max(1, round(self.grid / ratio**0.5))
        long = min(MOST_TILES_A_SIDE, round(self.grid * ratio**0.5 if short > 1 else ratio))
        return (short, long) if aspect >= 1 else (long, short)

    def resized(self, photo: Image.Image, box: Box, grid: tuple[int, int] = (1, 1)) -> Tensor:
        """Resize `box`, in pixels, to a grid of tiles, as 8-bit (H, W, 3)."""
        size = grid[1] * self.tile_side, grid[0] * self.tile_side
        if photo.mode.startswith(("I", "F")):  # which `convert` would clip to black or white
            raise ValueError("This photo has over 8 bits. Pass `counter.open(photo).image`.")
        photo = photo if photo.mode == "RGB" else photo.convert("RGB")
        return torch.from_numpy(np.array(photo.resize(size, Image.Resampling.BICUBIC, box, 3.0)))

    @staticmethod
    def normalize(rgb: Tensor) -> Tensor:
        """Map (..., H, W, 3) values of 0 to 255 to CLIP's input range, as (..., 3, H, W)."""
        levels = torch.tensor([OPENAI_CLIP_MEAN, OPENAI_CLIP_STD]).to(rgb.device, non_blocking=True)
        mean, std = 255 * levels[..., None, None]
        return (rgb.movedim(-1, -3).contiguous() - mean) / std

    def pixels(self, photo: Image.Image, box: Box, grid: tuple[int, int] = (1, 1)) -> Tensor:
        return self.normalize(self.resized(photo, box, grid))

    def crop_row(self, photo: Image.Image, box: Box) -> Tensor:
        """The nested crops of `box`, side by side."""
        return torch.cat([self.pixels(photo, crop) for crop in nested_crops(box, self.crops)], 2)


def central_square(size: tuple[int, int]) -> Box:
    left, top = ((side - min(size)) / 2 for side in size)
    return left, top, size[0] - left, size[1] - top
