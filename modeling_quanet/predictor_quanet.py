"""Counts in a whole photo of any size: one pass, then closer passes where objects are small."""

import math
from itertools import product
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from .grounding_quanet import resample
from .modeling_quanet import EncodedImage, QUANetModel
from .peaks_quanet import whole_objects

ZOOM_STEP = 2
MAX_ENLARGEMENT = 4.0  # a closer look at fewer real pixels shows nothing new
CROWDED_SHARE = 0.4  # of the objects must be short of room for a closer pass,
CROWDED_COUNTS = (4.0, 60.0)  # but at least the first number of them, and at most the second
KEPT_TILES = 16  # encodings kept for the next prompt, at about 20 MB each


class Tile(NamedTuple):
    """A window of the token grid that covers the photo at one zoom."""

    rows: range
    columns: range
    grid: tuple[int, int]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def box(self) -> tuple[float, float, float, float]:
        (height, width), rows, columns = self.grid, self.rows, self.columns
        return columns.start / width, rows.start / height, columns.stop / width, rows.stop / height

    def cells(self, per_token: int = 1) -> tuple[slice, ...]:
        return tuple(slice(s.start * per_token, s.stop * per_token) for s in self[:2])

    def weights(self, per_token: int) -> Tensor:
        """Blending weights that fall towards the edges, where a tile sees objects cut."""
        down, across = (
            torch.minimum(ramp := torch.arange(side * per_token) + 0.5, ramp.flip(0)) ** 2
            for side in self.shape
        )
        return down[:, None] * across


def spans(length: int, longest: int, overlap: int) -> list[range]:
    """The fewest equal spans of at most `longest` that cover `length` and overlap."""
    number = max(1, math.ceil((length - overlap) / (longest - overlap)))
    size = math.ceil((length + (number - 1) * overlap) / number)
    starts = (round(i * (length - size) / max(1, number - 1)) for i in range(number))
    return [range(start, start + size) for start in starts]


def blend(parts: dict[Tile, Tensor], per_token: int) -> Tensor:
    """Join the tiles' (..., h, w) maps, so that an object on a seam counts once."""
    tile, part = next(iter(parts.items()))
    shape = [side * per_token for side in tile.grid]
    total, weight = part.new_zeros(*part.shape[:-2], *shape), part.new_zeros(shape)
    for tile, part in parts.items():
        (rows, columns), weights = tile.cells(per_token), tile.weights(per_token).to(part)
        total[..., rows, columns] += part * weights
        weight[rows, columns] += weights
    return total / weight


def enlarge(maps: Tensor, factor: int = ZOOM_STEP) -> Tensor:
    return F.interpolate(maps[None, None], scale_factor=factor, mode="bilinear")[0, 0]


class QUANetPredictor:
    """Holds one photo's encodings and answers any number of prompts about it."""

    @torch.inference_mode()
    def __init__(self, model: QUANetModel, processor: Any, photo: Image.Image) -> None:
        self.model, self.processor, self.photo = model, processor, photo
        self.grid = processor.grid_for(photo.width / photo.height)
        self.panels = self._tiles(self.grid)  # one, unless the photo is a panorama
        self.encoded: dict[Tile, EncodedImage] = {}
        self.clip_features = None
        if model.grounder is not None:
            # CLIP sees the photo once; closer passes crop its features.
            parts = {
                panel: resample(
                    model.text.embed_image(self._pixels(panel)), (0, 0, 1, 1), panel.shape
                )
                for panel in self.panels
            }
            self.clip_features = blend(parts, 1)

    @torch.inference_mode()
    def density(self, prompt: str) -> Tensor:
        """A map (H, W) that spans the photo and sums to the count."""
        tokens = self.processor.prompts([prompt])
        text, mask = self.model.text(**{k: v.to(self.model.device) for k, v in tokens.items()})
        cells, grid = self.model.config.cells_per_token, self.grid
        confidence = blend({panel: self._confidence(panel, text) for panel in self.panels}, cells)
        if not confidence.any():
            return confidence
        maps = blend({panel: self._count(panel, text, mask) for panel in self.panels}, cells)
        if not (self.processor.min_spacing and self.model.config.spacing_weight):
            return maps[0] * confidence

        while self._needs_zoom(maps, confidence, grid):
            grid = grid[0] * ZOOM_STEP, grid[1] * ZOOM_STEP
            crowded = enlarge(self._crowded(maps) * confidence) / ZOOM_STEP**2
            confidence = enlarge(confidence)
            maps = torch.stack([enlarge(maps[0]) / ZOOM_STEP**2, enlarge(maps[1]) * ZOOM_STEP])
            parts = {
                tile: self._count(tile, text, mask)
                if crowded[tile.cells(cells)].sum() > 1
                else maps[:, *tile.cells(cells)]
                for tile in self._tiles(grid)
            }
            maps = blend(parts, cells)
        density, spacing = maps.numpy()
        return torch.from_numpy(whole_objects(density, spacing * cells)) * confidence

    def _crowded(self, maps: Tensor) -> Tensor:
        """The density of the objects that are short of room."""
        density, spacing = maps
        return density * (spacing < self.processor.min_spacing)

    def _needs_zoom(self, maps: Tensor, confidence: Tensor, grid: tuple[int, int]) -> bool:
        enlargement = ZOOM_STEP * max(grid) * self.processor.patch_size / max(self.photo.size)
        crowded, total = (float((m * confidence).sum()) for m in (self._crowded(maps), maps[0]))
        enough = min(max(CROWDED_SHARE * total, CROWDED_COUNTS[0]), CROWDED_COUNTS[1])
        return enlargement <= MAX_ENLARGEMENT and crowded > enough

    def _confidence(self, panel: Tile, text: Tensor) -> Tensor:
        """How far the panel holds the prompt at all, as a constant map."""
        grounding = self.model.ground(self._encode(panel), text[:, :1])
        value = 1.0 if grounding is None else self.model.confidence(grounding.presence).item()
        return torch.full([n * self.model.config.cells_per_token for n in panel.shape], value)

    def _count(self, tile: Tile, text: Tensor, mask: Tensor) -> Tensor:
        """A tile's density and its objects' spacing in tokens, as (2, H, W)."""
        image = self._encode(tile)
        decoded = self.model.decode(image, text, mask, self.model.ground(image, text[:, :1]))
        spacing = enlarge(decoded.log_spacing[0], self.model.config.cells_per_token).exp()
        return torch.stack([decoded.density[0], spacing]).cpu()

    def _tiles(self, grid: tuple[int, int]) -> list[Tile]:
        sides = (spans(n, self.processor.tile_side, self.processor.tile_overlap) for n in grid)
        return [Tile(rows, columns, grid) for rows, columns in product(*sides)]

    def _pixels(self, tile: Tile) -> Tensor:
        pixels = self.processor.pixels(self.photo, tile.shape, tile.box)
        return pixels[None].to(self.model.device, self.model.dtype)

    def _encode(self, tile: Tile) -> EncodedImage:
        if tile in self.encoded:
            return self.encoded[tile]
        features = self.clip_features
        features = None if features is None else resample(features, tile.box, tile.shape)
        image = self.model.encode_image(self._pixels(tile), features)
        if len(self.encoded) < KEPT_TILES:
            self.encoded[tile] = image
        return image
