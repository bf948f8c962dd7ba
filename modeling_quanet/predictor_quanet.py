"""Counts in whole photos of any size: one pass, then closer passes where objects are small."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from .modeling_quanet import QUANetModel
from .passes_quanet import Look, Passes, Query
from .peaks_quanet import whole_objects
from .tiles_quanet import blend, tiles_of
from .zoom_quanet import Estimate, Zoom

SEARCH_ZOOM = 4
PANEL_MARGIN, HIGHEST_BAR = 3.0, 2.0  # logits of presence


def panel_presence(presence: Tensor) -> Tensor:
    """The probabilities that the panels of one photo hold a thing, each in view of the others.

    A panel counts whatever in it fits the prompt best. So beside a panel that surely holds the
    thing, a doubtful one is held to a higher bar: it is likely to show something else.
    """
    logits = presence.logit()
    return (logits - (logits.max() - PANEL_MARGIN).clamp(0, HIGHEST_BAR)).sigmoid()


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
            return [each.wanted for each in estimates]
        estimates = [self._searched(each, query) for each in estimates]
        Zoom(self.passes, self.processor).refine(estimates, query)
        return [self._whole(each) for each in estimates]

    def _look(self, photo: Image.Image, zoom: int = 1) -> Look:
        rows, columns = self.processor.grid_for(photo.width / photo.height)
        sides = self.processor.tile_side, self.processor.tile_overlap
        return Look(photo, tiles_of((zoom * rows, zoom * columns), *sides))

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
        tiny = sample.wanted * (sample.spacing < SEARCH_ZOOM)
        if sample.present.max() < 1 or tiny.sum() < max(0.7, sample.count / 2):
            return estimate
        close = self._look(look.photo, SEARCH_ZOOM)
        self.passes.describe([close])
        return self._first([close], query)[0]

    def _first(self, looks: Sequence[Look], query: Query) -> list[Estimate]:
        found, estimates = self.passes.first(looks, query), []
        for look in looks:
            sightings = [found[look, panel] for panel in look.panels]
            presence = panel_presence(torch.stack([each.presence for each in sightings]))
            shares = self.passes.model.confidence(presence)
            parts = {
                panel: torch.stack([*each.maps, share.expand_as(each.kept), each.kept])
                for panel, each, share in zip(look.panels, sightings, shares, strict=True)
            }
            estimates.append(Estimate(look, look.panels[0].grid, *blend(parts, self.cells)))
        return estimates

    def _whole(self, estimate: Estimate) -> Tensor:
        if not (confidence := float((estimate.present * estimate.kept).max())):
            return estimate.wanted
        density, spacing = estimate.wanted.numpy() / confidence, estimate.spacing.numpy()
        return torch.from_numpy(whole_objects(density, spacing * self.cells)) * confidence
