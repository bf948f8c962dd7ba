"""Counts in whole photos of any size: one pass, then closer passes where objects are small."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from .modeling_quanet import QUANetModel
from .passes_quanet import Look, Passes, Query
from .peaks_quanet import Peaks, whole_objects
from .tiles_quanet import Tile, blend, tiles_of

ZOOM_STEP = 2
SEARCH_ZOOM = 4
MAX_ENLARGEMENT = 4.0  # a closer look at fewer real pixels shows nothing new
CROWDED_SHARE = 0.4  # of the objects must be short of room for a closer pass,
CROWDED_COUNTS = (4.0, 60.0)  # but at least the first number of them, and at most the second
ZOOMED_ROOM = 1.25  # a scene that needed one closer pass is held to this much more room
SURE, SWARM = 0.9, (5, 30)  # a wanted share, and the factor and margin by which a swarm grows
VAGUE_CORE, CLEAR_CORE = 0.28, 0.35  # mass at the typical peak: of a blur, and of real objects
SMALL_SPACING = 3.2  # tokens of a closer pass


@dataclass
class Estimate:
    """What is known of one prompt in one photo, at the closest zoom so far."""

    look: Look
    grid: tuple[int, int]
    maps: Tensor  # (2, H, W) the density, and the objects' spacing in tokens
    wanted: Tensor  # (H, W) the share of the density that is present and not excluded

    @property
    def count(self) -> float:
        return float((self.maps[0] * self.wanted).sum())


def enlarge(maps: Tensor) -> Tensor:
    return F.interpolate(maps[None, None], scale_factor=ZOOM_STEP, mode="bilinear")[0, 0]


def is_noise(close: Tensor, coarse: Tensor, wanted: Tensor) -> bool:
    """Whether a closer density finds a swarm from nearly nothing, where presence is in doubt."""
    doubtful = (wanted > 0) & (wanted < SURE)
    factor, margin = SWARM
    return bool(close[doubtful].sum() > factor * coarse[doubtful].sum() + margin)


def most_detailed_part(photo: Image.Image, tokens: tuple[int, int], side: int) -> Image.Image:
    """Of `tokens` across and down, the square of `side` with the most contrast in its tokens."""
    fine = photo.resize((4 * tokens[0], 4 * tokens[1]), reducing_gap=2.0)
    pixels = torch.from_numpy(np.array(fine)).permute(2, 0, 1).float()
    detail = (F.avg_pool2d(pixels**2, 4) - F.avg_pool2d(pixels, 4) ** 2).sum(0, keepdim=True)
    windows = F.avg_pool2d(detail, side, stride=1)[0]
    top, left = divmod(int(windows.argmax()), windows.shape[1])
    box = np.array([left, top, left + side, top + side]) * np.tile(np.divide(photo.size, tokens), 2)
    return photo.crop(tuple(box.astype(int).tolist()))


class QUANetPredictor:
    """Holds some photos' encodings and answers any number of prompts about them."""

    @torch.inference_mode()
    def __init__(self, model: QUANetModel, processor: Any, photos: Sequence[Image.Image]) -> None:
        self.processor, self.passes = processor, Passes(model, processor)
        self.cells = model.config.cells_per_token
        self.refines = bool(processor.min_spacing and model.config.spacing_weight)
        self.looks = [self._look(photo) for photo in photos]
        self.passes.describe(self.looks)
        self.samples: dict[Look, Look] = {}

    @torch.inference_mode()
    def densities(self, prompt: str, exclude: Sequence[str] = ()) -> list[Tensor]:
        """For each photo, a map (H, W) that spans it and sums to the count."""
        query = self.passes.query(prompt, exclude)
        estimates = self._first(self.looks, query)
        if not self.refines:
            return [each.maps[0] * each.wanted for each in estimates]
        estimates = [self._searched(each, query) for each in estimates]
        for each in estimates:
            if not self._needs_zoom(each) and self._blurs_small_things(each, query):
                self._zoom([each], query, everywhere=True)
        while crowded := [each for each in estimates if self._needs_zoom(each)]:
            self._zoom(crowded, query)
        return [self._whole(each) for each in estimates]

    def _look(self, photo: Image.Image, zoom: int = 1) -> Look:
        rows, columns = self.processor.grid_for(photo.width / photo.height)
        return Look(photo, self._tiles((zoom * rows, zoom * columns)))

    def _searched(self, estimate: Estimate, query: Query) -> Estimate:
        """In a large photo, things can be too small for the first pass to see at all.

        So where it finds none, a close sample is tried. If that holds tiny ones, so may the rest.
        """
        look, (rows, columns) = estimate.look, estimate.grid
        size = SEARCH_ZOOM * columns, SEARCH_ZOOM * rows
        if estimate.count >= 0.5 or look.photo.width < size[0] * self.processor.patch_size:
            return estimate
        if look not in self.samples:
            self.samples[look] = self._look(
                most_detailed_part(look.photo, size, min(rows, columns))
            )
            self.passes.describe([self.samples[look]])
        (sample,) = self._first([self.samples[look]], query)
        tiny = sample.maps[0] * sample.wanted * (sample.maps[1] < SEARCH_ZOOM)
        if sample.wanted.max() < 1 or tiny.sum() < max(0.7, sample.count / 2):
            return estimate
        close = self._look(look.photo, SEARCH_ZOOM)
        self.passes.describe([close])
        return self._first([close], query)[0]

    def _blurs_small_things(self, estimate: Estimate, query: Query) -> bool:
        """A pattern too fine for the first pass gives a vague map, whose spacing means nothing.

        So the fullest tile of such a map is tried closer, to see if small, clear peaks appear.
        """
        if estimate.wanted.max() < 1 or estimate.count < 0.5 or not self._may_zoom(estimate):
            return False
        if (peaks := self._peaks(estimate.maps)).typical(peaks.core) >= VAGUE_CORE:
            return False
        density, (rows, columns) = enlarge(estimate.maps[0] * estimate.wanted), estimate.grid
        tiles = self._tiles((ZOOM_STEP * rows, ZOOM_STEP * columns))
        job = estimate.look, max(tiles, key=lambda t: float(density[t.cells(self.cells)].sum()))
        peaks = self._peaks(self.passes.closer([job], query)[job])
        small = peaks.typical(peaks.spacing) < SMALL_SPACING * self.cells
        return small and peaks.typical(peaks.core) > CLEAR_CORE

    def _peaks(self, maps: Tensor) -> Peaks:
        return Peaks(maps[0].numpy(), maps[1].numpy() * self.cells)

    def _first(self, looks: Sequence[Look], query: Query) -> list[Estimate]:
        found, estimates = self.passes.first(looks, query), []
        for look in looks:
            maps, wanted = (
                blend({panel: found[look, panel][kind] for panel in look.panels}, self.cells)
                for kind in range(2)
            )
            estimates.append(Estimate(look, look.panels[0].grid, maps, wanted))
        return estimates

    def _zoom(self, estimates: list[Estimate], query: Query, everywhere: bool = False) -> None:
        """Count the tiles that hold crowded objects, or all tiles, again at the next scale."""
        jobs = []
        for each in estimates:
            crowded = enlarge(self._crowded(each)) / ZOOM_STEP**2
            density, spacing = map(enlarge, each.maps)
            each.grid = each.grid[0] * ZOOM_STEP, each.grid[1] * ZOOM_STEP
            each.maps = torch.stack([density / ZOOM_STEP**2, spacing * ZOOM_STEP])
            each.wanted = enlarge(each.wanted)
            for tile in self._tiles(each.grid):
                if everywhere or crowded[tile.cells(self.cells)].sum() > 1:
                    jobs.append((each.look, tile))
        found = self.passes.closer(jobs, query)
        for each in estimates:
            parts = {}
            for tile in self._tiles(each.grid):
                cells = tile.cells(self.cells)
                coarse = each.maps[:, *cells]
                close = found.get((each.look, tile), coarse)
                parts[tile] = coarse if is_noise(close[0], coarse[0], each.wanted[cells]) else close
            each.maps = blend(parts, self.cells)

    def _crowded(self, estimate: Estimate) -> Tensor:
        """The density of the wanted objects that are short of room."""
        density, spacing = estimate.maps
        zoomed = estimate.grid != estimate.look.panels[0].grid
        least = self.processor.min_spacing * (ZOOMED_ROOM if zoomed else 1)
        return density * estimate.wanted * (spacing < least)

    def _may_zoom(self, estimate: Estimate) -> bool:
        pixels = ZOOM_STEP * max(estimate.grid) * self.processor.patch_size
        sharp = pixels <= MAX_ENLARGEMENT * max(estimate.look.photo.size)
        return sharp and estimate.count > self.processor.zoom_above

    def _needs_zoom(self, estimate: Estimate) -> bool:
        enough = min(max(CROWDED_SHARE * estimate.count, CROWDED_COUNTS[0]), CROWDED_COUNTS[1])
        return self._may_zoom(estimate) and float(self._crowded(estimate).sum()) > enough

    def _whole(self, estimate: Estimate) -> Tensor:
        if not (confidence := float(estimate.wanted.max())):
            return estimate.wanted
        density, spacing = estimate.maps.numpy()
        density = density * estimate.wanted.numpy() / confidence
        return torch.from_numpy(whole_objects(density, spacing * self.cells)) * confidence

    def _tiles(self, grid: tuple[int, int]) -> list[Tile]:
        return tiles_of(grid, self.processor.tile_side, self.processor.tile_overlap)
