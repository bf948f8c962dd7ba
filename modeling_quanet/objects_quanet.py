"""The object head: a box and a score for each peak of the density map.

A density map may put two peaks on one object. Both then get the same box, and since training
matches peaks to objects one to one, the head learns to keep one of them.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .configuration_quanet import QUANetConfig
from .decoder_quanet import mlp
from .detections_quanet import FAINTEST_PEAK
from .exemplars_quanet import EXEMPLAR_CUES, Looks
from .sampling_quanet import Grid, as_map, at_points, centres, in_boxes, mass_in

WIDTH = 64
MOST_PEAKS = 900  # in one pass
NEIGHBOURS = 6
EXTENT_HEADS, EXTENT_WIDTH = 2, 16
PEAK_CUES, PAIR_CUES = 13, 9


class Candidates(NamedTuple):
    """K possible objects in each photo of a batch, in tokens."""

    boxes: Tensor  # (B, K, 4) x, y of the centre, width, height
    logits: Tensor  # (B, K) that each is an object which no other candidate stands for
    lone_logits: Tensor  # (B, K) the same, judged without a look at the neighbours
    valid: Tensor  # (B, K) false for padding
    box_map: Tensor  # (B, 4, 2 * rows, 2 * columns) offset to the centre in sizes, and log size

    @property
    def scores(self) -> Tensor:
        return self.logits.sigmoid() * self.valid


def peaks_of(density: Tensor, cells: int, number: int | None = None) -> tuple[Tensor, Tensor]:
    """The maps' highest peaks (B, K, 2) in tokens, and their heights, which are 0 for padding."""
    maps = density[:, None]
    heights = (maps * (maps == F.max_pool2d(maps, 3, 1, 1)) * (maps > FAINTEST_PEAK)).flatten(1)
    if number is None:
        number = int((heights > 0).sum(1).max().clamp(NEIGHBOURS + 1, MOST_PEAKS))
    heights, index = heights.topk(number)
    return centres(density.shape[1], density.shape[2], density)[index] / cells, heights


def overlaps(boxes: Tensor, others: Tensor) -> Tensor:
    """The area that boxes (..., 4) of centre and size share."""
    reach = (boxes[..., 2:] + others[..., 2:]) / 2 - (boxes[..., :2] - others[..., :2]).abs()
    sides = reach.clamp(min=0).minimum(boxes[..., 2:]).minimum(others[..., 2:])
    return sides[..., 0] * sides[..., 1]


class Extents(nn.Module):
    """Where the tokens that belong with each token lie, which a convolution cannot see for a
    large object: the offset of their centre, and their log spread."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, EXTENT_HEADS * (2 * EXTENT_WIDTH + 1))

    def forward(self, tokens: Tensor, grid: Grid) -> Tensor:
        parts = self.project(tokens).float().unflatten(2, (EXTENT_HEADS, -1)).transpose(1, 2)
        query, key, reach = parts.split([EXTENT_WIDTH, EXTENT_WIDTH, 1], dim=3)
        places = centres(*grid, tokens)
        places = (places - places.mean(0)).expand(*key.shape[:3], 2)
        moments, pull = torch.cat([places, places.square()], dim=3), (reach - 4).clamp(max=1).exp()
        # The extra channels add -pull * distance ** 2 to the attention's logits, up to a constant.
        query = torch.cat([query / 2, 2 * pull * places, -pull, -pull], dim=3)
        with torch.autocast(tokens.device.type, enabled=False):
            mixed = (query @ torch.cat([key, moments], dim=3).mT).softmax(-1) @ moments
        spread = (mixed[..., 2:] - mixed[..., :2].square()).clamp(min=0) + 0.1
        found = torch.cat([(mixed[..., :2] - places) / spread.sqrt(), spread.log() / 2], dim=3)
        return found.transpose(1, 2).flatten(2).to(tokens.dtype)


class ObjectHead(nn.Module):
    def __init__(self, config: QUANetConfig) -> None:
        super().__init__()
        width, self.cells = config.hidden_size, config.cells_per_token
        self.extents = Extents(width)
        self.coarse = nn.Linear(width + 4 * EXTENT_HEADS, WIDTH)
        self.fine = nn.Conv2d(config.cnn_channels[-1], WIDTH, 3, padding=1)
        self.mix = nn.Conv2d(WIDTH, WIDTH, 3, padding=1)
        self.box = nn.Conv2d(WIDTH, 4, 1)
        self.direct = nn.Linear(4 * EXTENT_HEADS + 1, 4)
        self.embed = mlp(2 * WIDTH + width + PEAK_CUES + EXEMPLAR_CUES, 2 * WIDTH, WIDTH)
        self.lone_score = nn.Linear(WIDTH, 1)
        self.pair = mlp(PAIR_CUES, WIDTH, WIDTH)
        self.score = mlp(2 * WIDTH, WIDTH, 1)

    def forward(
        self,
        photo: Looks,
        tokens: Tensor,
        features: Tensor,
        density: Tensor,
        log_spacing: Tensor,
        exemplar_cues: Tensor | None,
        number: int | None = None,
    ) -> Candidates:
        """`tokens` (B, N, C) are the prompted F_V, and `features` the CNN stream's last level.

        `number` fixes K, for a graph of fixed shape.
        """
        grid = log_spacing.shape[1], log_spacing.shape[2]
        extents = self.extents(tokens, grid)
        spacing = log_spacing.detach().flatten(1)[..., None].to(tokens.dtype)
        parts = torch.cat([tokens, extents], dim=2), torch.cat([extents, spacing], dim=2)
        coarse = torch.cat([self.coarse(parts[0]), self.direct(parts[1]) / 2], dim=2)
        coarse = F.interpolate(as_map(coarse, grid), scale_factor=2, mode="bilinear")
        hidden = F.gelu(self.mix(F.gelu(coarse[:, :WIDTH] + self.fine(features))))
        box_map = (self.box(hidden) + coarse[:, WIDTH:]).float()

        density = density.detach()
        peaks, heights = peaks_of(density, self.cells, number)
        offsets, log_sizes = at_points(box_map.detach(), peaks, grid).chunk(2, dim=2)
        sizes = log_sizes.clamp(-2.0, 4.5).exp()
        boxes = torch.cat([peaks + offsets.clamp(-0.5, 0.5) * sizes, sizes], dim=2)
        appearance = F.normalize(in_boxes(photo.appearance.detach(), boxes, grid), dim=2)
        cues = self._peak_cues(density, peaks, heights, boxes, appearance, grid)
        if exemplar_cues is None:
            exemplar_cues = torch.zeros_like(log_spacing[:, None]).expand(-1, EXEMPLAR_CUES, -1, -1)
        seen = [
            at_points(hidden, peaks, grid),
            in_boxes(hidden, boxes, grid),
            in_boxes(as_map(tokens, grid), boxes, grid),
            in_boxes(exemplar_cues.detach(), boxes, grid),
        ]
        alone = self.embed(torch.cat([*seen, cues], dim=2).to(tokens.dtype))
        # The mass around a peak is a fair first guess, which the layers then correct.
        lone_logits = self.lone_score(alone)[..., 0].float() + 4 * cues[..., 0] + 1
        pairs = self._pair_cues(boxes, appearance, lone_logits.detach(), heights > 0)
        among = self.pair(pairs.to(tokens.dtype)).amax(2)
        logits = lone_logits + self.score(torch.cat([alone, among], dim=2))[..., 0].float()
        return Candidates(boxes, logits, lone_logits, heights > 0, box_map)

    @staticmethod
    def _peak_cues(
        density: Tensor, peaks: Tensor, heights: Tensor, boxes: Tensor, looks: Tensor, grid: Grid
    ) -> Tensor:
        """The mass near each peak, and how it compares with the photo's typical object."""
        sizes, ones = boxes[..., 2:], torch.ones_like(peaks)
        windows = [torch.cat([peaks, s], dim=2) for s in (0.6 * sizes, 0.75 * ones, 2 * ones)]
        masses = torch.stack([mass_in(density, each, grid) for each in (*windows, boxes)], dim=2)
        weights = masses[..., :1].clamp(max=1).square() * (heights[..., None] > 0) + 1e-9
        total = weights.sum(1, keepdim=True)
        own = torch.cat([(masses + 0.01).log() / 2, sizes.log()], dim=2)
        typical, like = ((each * weights).sum(1, keepdim=True) / total for each in (own, looks))
        cues = [
            own,
            (own - typical)[..., [0, 4, 5]],
            4 * (looks * F.normalize(like, dim=2)).sum(2, keepdim=True) - 3,
            ((boxes[..., :2] - peaks) / sizes).norm(dim=2, keepdim=True) * 4,
            (heights[..., None] + FAINTEST_PEAK).log() / 3 + 1,
            total.log1p().expand_as(weights) / 3,
        ]
        return torch.cat(cues, dim=2)

    @staticmethod
    def _pair_cues(boxes: Tensor, looks: Tensor, logits: Tensor, valid: Tensor) -> Tensor:
        """How each candidate stands to its nearest stronger ones, as (B, K, NEIGHBOURS, cues)."""
        x, y, width, height = (each[..., None] for each in boxes.unbind(2))
        across, down = (x - x.mT) / (width + width.mT), (y - y.mT) / (height + height.mT)
        stronger = (logits[:, None] > logits[..., None]) & valid[:, None]
        distances = torch.where(stronger, across.square() + down.square(), 9.0)
        distances, index = distances.topk(NEIGHBOURS, largest=False)
        others = boxes[torch.arange(len(boxes), device=boxes.device)[:, None, None], index]
        shared = overlaps(boxes[:, :, None], others)
        area, other_area = width * height, others[..., 2] * others[..., 3]
        other_logits = logits[:, None].expand_as(stronger).gather(2, index)
        cues = [
            4 * shared / (area + other_area - shared),
            2 * shared / area,
            2 * shared / other_area,
            (area / other_area).log(),
            3 * (-8 * distances).exp(),
            (boxes[:, :, None, :2] - others[..., :2]).norm(dim=3).clamp(max=2) - 2,
            2 * other_logits.sigmoid(),
            (other_logits - logits[..., None]).clamp(max=6) / 3,
            4 * (looks @ looks.mT).gather(2, index).float() - 3,
        ]
        return torch.stack(cues, dim=3) * (distances < 1)[..., None]
