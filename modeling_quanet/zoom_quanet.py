"""Decides where a first pass is not enough, and counts those places again at a larger scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .passes_quanet import Job, Look, Passes, Query
from .peaks_quanet import Peaks
from .tiles_quanet import Tile, blend, tiles_of

STEP = 2
MAX_ENLARGEMENT = 4.0  # a closer look at fewer real pixels shows nothing new
TILE_SIDE, TILE_OVERLAP = 20, 2  # tokens; attention makes a larger tile dearer for its area
TILE_LEAST = 0.5  # objects must be short of room in a tile
CROWDED_SHARE = 0.4  # of the objects must be short of room for a closer pass,
CROWDED_COUNTS = (4.0, 30.0)  # but at least the first number of them, and at most the second
ZOOMED_ROOM = 1.25  # a scene that needed one closer pass is held to this much more room
SURE, SWARM = 0.9, (5, 30)  # a confidence, and the factor and margin by which a swarm grows
VAGUE_CORE, CLEAR_CORE = 0.28, 0.35  # mass at the typical peak: of a blur, and of real objects
PROBE_SIDE = 16  # tokens
PROBE_GAIN, PROBE_FULL = 3, 14  # a probe must multiply the count there by one, or reach the other
SMALL_SPACING = 3.2  # tokens of a probe


@dataclass(eq=False)
class Estimate:
    """What is known of one prompt in one photo, at the closest zoom so far."""

    look: Look
    grid: tuple[int, int]
    density: Tensor  # (H, W), as are the rest
    spacing: Tensor  # in tokens
    present: Tensor  # the share of the density that presence allows
    kept: Tensor  # the share that is not excluded

    @property
    def wanted(self) -> Tensor:
        return self.density * self.present * self.kept

    @property
    def count(self) -> float:
        return float(self.wanted.sum())


def is_noise(close: Tensor, coarse: Tensor, present: Tensor) -> bool:
    """Whether a closer density finds a swarm from nearly nothing, where presence is in doubt."""
    doubtful = (present > 0) & (present < SURE)
    factor, margin = SWARM
    return bool(close[doubtful].sum() > factor * coarse[doubtful].sum() + margin)


class Zoom:
    """Refines the estimates of several photos together, so that their tiles share batches."""

    def __init__(self, passes: Passes, processor: Any) -> None:
        self.passes, self.processor = passes, processor
        self.cells: int = passes.model.config.cells_per_token

    def refine(self, estimates: Sequence[Estimate], query: Query) -> None:
        """Count the estimates' crowded places again, until their objects have room."""
        self._closer(self._blurred(estimates, query), query, everywhere=True)
        while crowded := [each for each in estimates if self._is_crowded(each)]:
            self._closer(crowded, query)

    def _blurred(self, estimates: Sequence[Estimate], query: Query) -> list[Estimate]:
        """A pattern too fine for the first pass gives a vague map, whose spacing means nothing.

        So the fullest part of such a map is tried closer, to see if many small, clear peaks appear.
        """
        probes = {each: self._probe(each) for each in estimates if self._is_vague(each)}
        found = self.passes.closer(probes.values(), query)
        return [each for each, job in probes.items() if self._reveals(each, job[1], found[job])]

    def _reveals(self, estimate: Estimate, probe: Tile, maps: Tensor) -> bool:
        peaks, before = self._peaks(*maps), estimate.wanted[probe.cells(self.cells // STEP)]
        many = peaks.mass.sum() > min(PROBE_GAIN * float(before.sum()), PROBE_FULL)
        small = peaks.typical(peaks.spacing) < SMALL_SPACING * self.cells
        return many and small and peaks.typical(peaks.core) > CLEAR_CORE

    def _is_vague(self, estimate: Estimate) -> bool:
        if estimate.present.max() < 1 or estimate.count < 0.5:
            return False
        if self._is_crowded(estimate) or not self._may_zoom(estimate):
            return False
        peaks = self._peaks(estimate.wanted, estimate.spacing)
        return peaks.typical(peaks.core) < VAGUE_CORE

    def _probe(self, estimate: Estimate) -> Job:
        rows, columns = (STEP * side for side in estimate.grid)
        mass = F.avg_pool2d(estimate.wanted[None], self.cells // STEP)
        height, width = min(PROBE_SIDE, rows), min(PROBE_SIDE, columns)
        windows = F.avg_pool2d(mass, (height, width), stride=1)[0]
        top, left = divmod(int(windows.argmax()), windows.shape[1])
        down, across = range(top, top + height), range(left, left + width)
        return estimate.look, Tile(down, across, (rows, columns))

    def _peaks(self, density: Tensor, spacing: Tensor) -> Peaks:
        return Peaks(density.numpy(), spacing.numpy() * self.cells)

    def _is_crowded(self, estimate: Estimate) -> bool:
        enough = min(max(CROWDED_SHARE * estimate.count, CROWDED_COUNTS[0]), CROWDED_COUNTS[1])
        crowded = estimate.wanted * (estimate.spacing < self._least_room(estimate))
        return self._may_zoom(estimate) and float(crowded.sum()) > enough

    def _least_room(self, estimate: Estimate) -> float:
        zoomed = estimate.grid != estimate.look.panels[0].grid
        return self.processor.min_spacing * (ZOOMED_ROOM if zoomed else 1)

    def _may_zoom(self, estimate: Estimate) -> bool:
        pixels = STEP * max(estimate.grid) * self.processor.patch_size
        sharp = pixels <= MAX_ENLARGEMENT * max(estimate.look.photo.size)
        return sharp and estimate.count > self.processor.zoom_above

    def _closer(self, estimates: list[Estimate], query: Query, everywhere: bool = False) -> None:
        """Enlarge each estimate, and count again its tiles that hold crowded objects, or all.

        The coarser pass can miss part of a crowd, so a crowd found at a tile's edge is followed.
        """
        rooms = {each: STEP * self._least_room(each) for each in estimates}
        coarse = {each: self._enlarge(each) for each in estimates}
        found: dict[Job, Tensor] = {}

        def due(each: Estimate) -> list[Job]:
            crowded = each.present if everywhere else each.wanted * (each.spacing < rooms[each])
            tiles = (t for t in self._tiles(each) if (each.look, t) not in found)
            return [
                (each.look, t) for t in tiles if crowded[t.cells(self.cells)].sum() > TILE_LEAST
            ]

        while jobs := [job for each in estimates for job in due(each)]:
            found |= self.passes.closer(jobs, query)
            for each in estimates:
                parts = {}
                for tile in self._tiles(each):
                    cells = tile.cells(self.cells)
                    before = coarse[each][:, *cells]
                    close = found.get((each.look, tile), before)
                    noise = is_noise(close[0], before[0], each.present[cells])
                    parts[tile] = before if noise else close
                each.density, each.spacing = blend(parts, self.cells)

    @staticmethod
    def _enlarge(estimate: Estimate) -> Tensor:
        """Put an estimate on the next scale's grid, and return its density and spacing there."""
        maps = torch.stack([estimate.density, estimate.spacing, estimate.present, estimate.kept])
        maps = F.interpolate(maps[None], scale_factor=STEP, mode="bilinear")[0]
        maps[0] /= STEP**2
        maps[1] *= STEP
        estimate.density, estimate.spacing, estimate.present, estimate.kept = maps
        estimate.grid = STEP * estimate.grid[0], STEP * estimate.grid[1]
        return maps[:2]

    @staticmethod
    def _tiles(estimate: Estimate) -> list[Tile]:
        return tiles_of(estimate.grid, TILE_SIDE, TILE_OVERLAP)
