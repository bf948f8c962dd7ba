"""The object head's losses. Each returns one value for each image, shaped (B,).

Labelled `boxes` are (B, M, 4) as centre and size in tokens. `trust` (B, M) is 1 for a box that was
drawn, less for one whose size is a guess, and 0 for padding.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .objects_quanet import Candidates
from .sampling_quanet import centres

LEAST_RADIUS = 0.5  # tokens
LONE_WEIGHT = 0.3
FAR = 1e4
CHOICES = 4  # a candidate may match one of so many nearest objects
FARTHEST_MATCH = 1.2  # as `reach` measures it
ROUNDS = 3


def reach(points: Tensor, boxes: Tensor, trust: Tensor) -> Tensor:
    """How far (B, K, M) each point is from each box's centre, where 1 is its inscribed ellipse."""
    radii = (boxes[:, None, :, 2:] / 2).clamp(min=LEAST_RADIUS)
    middles = boxes[:, None, :, :2].where(trust[:, None, :, None] > 0, FAR)
    across, down = ((points[..., i, None] - middles[..., i]) / radii[..., i] for i in range(2))
    return torch.hypot(across, down)


def box_loss(box_map: Tensor, boxes: Tensor, trust: Tensor) -> Tensor:
    """L1 error of the box that each place inside an object gives. Each object weighs the same."""
    boxes, trust = F.pad(boxes, (0, 0, 0, 1)), F.pad(trust, (0, 1))  # a batch may have no object
    places = centres(box_map.shape[2], box_map.shape[3], box_map)[None] / 2
    distance, owner = reach(places, boxes, trust).min(2)
    share = (-2 * distance.clamp(max=2).square()).exp() * (distance < 1)
    totals = torch.zeros_like(trust).scatter_add(1, owner, share).clamp(min=1e-6)
    centre, size = boxes.take_along_dim(owner[..., None], dim=1).chunk(2, dim=2)
    size = size.clamp(min=1e-3)
    target = torch.cat([((centre - places) / size).clamp(-0.5, 0.5), size.log()], dim=2)
    error = (box_map.flatten(2).mT - target).abs().sum(2)
    return (error * share * (trust / totals).gather(1, owner)).sum(1) / ((trust > 0).sum(1) + 1)


@torch.no_grad()
def matched(found: Candidates, boxes: Tensor, trust: Tensor) -> Tensor:
    """Which candidates (B, K) stand for a true box, when each of those gets one at most.

    In each round, a candidate and a box that are each other's cheapest choice pair up. That is
    nearly the best assignment, and a GPU does a whole batch without waiting for a solver.
    """
    boxes, trust = F.pad(boxes, (0, 0, 0, CHOICES)), F.pad(trust, (0, CHOICES))
    distance, index = reach(found.boxes[..., :2], boxes, trust).topk(CHOICES, largest=False)
    sizes = boxes[..., 2:].take_along_dim(index.flatten(1)[..., None], dim=1)
    misfit = (found.boxes[:, :, None, 2:] / sizes.view(*index.shape, 2)).log().abs().sum(3)
    cost = distance + 0.15 * misfit - found.scores[..., None]
    cost = cost.where((distance < FARTHEST_MATCH) & found.valid[..., None], torch.inf)
    rank = cost.flatten(1).argsort(stable=True).argsort().view_as(cost)  # so that no two tie
    rank, paired = rank.where(cost.isfinite(), torch.inf), torch.zeros_like(found.valid)
    for _ in range(ROUNDS):
        best = torch.full_like(trust, torch.inf)
        best = best.scatter_reduce(1, index.flatten(1), rank.flatten(1), "amin")
        best = best.gather(1, index.flatten(1)).view_as(rank)
        won = (rank == best) & (rank == rank.amin(2, keepdim=True)) & rank.isfinite()
        taken = torch.zeros_like(trust).scatter_add(1, index.flatten(1), won.flatten(1).float())
        paired |= won.any(2)
        closed = paired[..., None] | (taken.gather(1, index.flatten(1)).view_as(rank) > 0)
        rank = rank.masked_fill(closed, torch.inf)
    return paired.float()


def matching_loss(found: Candidates, boxes: Tensor, trust: Tensor) -> Tensor:
    """Cross-entropy of the scores against one-to-one matches, for each object."""
    target = matched(found, boxes, trust)
    final, lone = (
        (F.binary_cross_entropy_with_logits(each, target, reduction="none") * found.valid).sum(1)
        for each in (found.logits, found.lone_logits)
    )
    loss = final + LONE_WEIGHT * lone
    # Bounded, or one false alarm on an empty view would drown the rest of its batch.
    return loss / torch.maximum((trust > 0).sum(1) + 3, loss.detach() / 2)
