"""Counts in whole photos: a grid of tiles, then closer looks at the fullest."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from .processing_declip import Box, DECLIPProcessor

if TYPE_CHECKING:
    from .modeling_declip import DECLIPModel

type Tile = tuple[Image.Image, Box]

MAX_ENLARGEMENT = 3.0  # a closer look at fewer real pixels shows nothing new
MOST_ZOOMS = 3
THIN_CROWD, LEAST_PEOPLE_SHARE = 60, 0.1
PEOPLE = ("a crowd of people", "a few people", "a person", "people far away")
NOT_PEOPLE = ("leaves", "trees", "fruit", "flowers", "stones", "food", "animals", "a pattern")
FEW = "This model is made for crowds, and these are few: count them with the quanet model."
CPU_BATCH, GPU_BATCH = 3, 128


def divided(tile: Tile, rows: int, columns: int) -> list[Tile]:
    photo, (left, top, right, bottom) = tile
    xs = [left + (right - left) * j / columns for j in range(columns)] + [right]
    ys = [top + (bottom - top) * i / rows for i in range(rows)] + [bottom]
    return [
        (photo, (xs[j], ys[i], xs[j + 1], ys[i + 1])) for i in range(rows) for j in range(columns)
    ]


def joined(maps: Tensor, rows: int) -> Tensor:
    """One map of the tiles' (N, h, w), which are in reading order."""
    return maps.unflatten(0, (rows, -1)).transpose(1, 2).flatten(2).flatten(0, 1)


@dataclass(eq=False)
class CountedPhoto:
    """A photo, which is counted once however often it is asked about."""

    photo: Image.Image
    density: NDArray[np.float32] | None = None


class DECLIPPredictor:
    default_prompt = "people"
    locates = False

    def __init__(self, model: DECLIPModel, processor: DECLIPProcessor) -> None:
        self.model, self.processor = model, processor
        self.tiles_seen: list[Tile] = []

    def check(self, prompts: Sequence[str], exclude: Sequence[str], examples: bool) -> None:
        if exclude or examples:
            cannot = "leave things out" if exclude else "take examples"
            raise ValueError(f'DE-CLIP cannot {cannot}. Use QUANet: the model named "quanet".')
        self.processor.check_prompts(prompts)

    def encode(self, photo: Image.Image) -> CountedPhoto:
        return CountedPhoto(photo)

    def find(
        self, photos: Sequence[CountedPhoto], prompts: Sequence[str], *_: object
    ) -> list[list[tuple[object, ...]]]:
        """It finds a density and no separate objects."""
        if new := [each for each in photos if each.density is None]:
            for each, density in zip(new, self.densities([e.photo for e in new]), strict=True):
                each.density = density.float().numpy()
        boxes, scores = np.zeros((0, 4), np.float32), np.zeros(0, np.float32)
        maps = [each.density for each in photos if each.density is not None]
        return [[(each, boxes, scores, self._assessed(each))] * len(prompts) for each in maps]

    def _assessed(self, density: NDArray[np.float32]) -> tuple[float, float, str | None, dict]:
        count, (low, high) = max(0.0, float(density.sum())), self.processor.error_range
        return low * count, high * count, FEW if count < THIN_CROWD else None, {}

    def densities(self, photos: Sequence[Image.Image]) -> list[Tensor]:
        """For each photo, a map (H, W) that spans it and sums to the count."""
        grids = [self.processor.grid_for(photo.width / photo.height) for photo in photos]
        tiles = [
            divided((p, (0, 0, *p.size)), *grid) for p, grid in zip(photos, grids, strict=True)
        ]
        maps = self._count([tile for each in tiles for tile in each], MOST_ZOOMS)
        parts = maps.split([len(each) for each in tiles])
        return [
            joined(part, rows) * self._confirmed(each, part.sum((1, 2)))
            for part, each, (rows, _) in zip(parts, tiles, grids, strict=True)
        ]

    def _confirmed(self, tiles: list[Tile], counts: Tensor) -> bool:
        """Foliage can pass for a thin crowd, so plain CLIP looks at the fullest tile of one."""
        if not 0 < counts.sum() < THIN_CROWD:
            return True
        return self.people_share(tiles[int(counts.argmax())]) > LEAST_PEOPLE_SHARE

    def people_share(self, tile: Tile) -> float:
        pixels = self.processor.pixels(*tile)[None].to(self.model.device)
        sentences = [f"a photo of {thing}" for thing in PEOPLE + NOT_PEOPLE]
        return float(
            self.model.plain_similarities(pixels, sentences).softmax(1)[0, : len(PEOPLE)].sum()
        )

    @torch.inference_mode()
    def _count(self, tiles: list[Tile], zooms: int) -> Tensor:
        """The tiles' maps (N, h, w). A full tile's is that of its four quarters."""
        self.tiles_seen += tiles
        size, parts = CPU_BATCH if self.model.device.type == "cpu" else GPU_BATCH, []
        with ThreadPoolExecutor(8) as pool:
            for start in range(0, len(tiles), size):
                rgb = pool.map(
                    lambda tile: self.processor.resized(*tile), tiles[start : start + size]
                )
                pixels = self.processor.normalize(torch.stack(list(rgb)).to(self.model.device))
                parts.append(self.model(pixels).density_map)
        maps = torch.cat(parts).cpu()
        counts = maps.sum((1, 2)).tolist()
        full = [i for i, tile in enumerate(tiles) if zooms and self._needs_zoom(tile, counts[i])]
        if full:
            quarters = self._count([q for i in full for q in divided(tiles[i], 2, 2)], zooms - 1)
            for index, four in zip(full, quarters.split(4), strict=True):
                maps[index] = joined(four, 2).view(maps.shape[1], 2, -1, 2).sum((1, 3))
        return maps

    def _needs_zoom(self, tile: Tile, count: float) -> bool:
        left, top, right, bottom = tile[1]
        enlargement = 2 * self.processor.tile_side / ((right - left) * (bottom - top)) ** 0.5
        return 0 < self.processor.zoom_above < count and enlargement <= MAX_ENLARGEMENT
