"""The object head's losses. Each returns one value for each image, shaped (B,).

Labelled `boxes` are (B, M, 4) as centre and size in tokens. `trust` (B, M) is 1 for a box that was
drawn, less for one whose size is a guess, and 0 for padding.
"""

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from .objects_quanet import Candidates
from .sampling_quanet import centres

LEAST_RADIUS = 0.5  # tokens
LONE_WEIGHT = 0.3
UNMATCHED = 100.0  # a cost above that of any pair that may match


def reach(points: Tensor, boxes: Tensor) -> Tensor:
    """How far (K, M) each point is from each box's centre, where 1 is its inscribed ellipse."""
    radii = (boxes[:, 2:] / 2).clamp(min=LEAST_RADIUS)
    across, down = ((points[:, None, i] - boxes[:, i]) / radii[:, i] for i in range(2))
    return torch.hypot(across, down)


def box_loss(box_map: Tensor, boxes: Tensor, trust: Tensor) -> Tensor:
    """L1 error of the box that each place inside an object gives. Each object weighs the same."""
    places = centres(box_map.shape[2], box_map.shape[3], box_map) / 2
    losses = []
    for predicted, truth, weight in zip(box_map.flatten(2).mT, boxes, trust, strict=True):
        truth, weight = truth[weight > 0], weight[weight > 0]
        if not len(truth):
            losses.append(0 * predicted.sum())
            continue
        distance, owner = reach(places, truth).min(1)
        share = (-2 * distance.clamp(max=2).square()).exp() * (distance < 1)
        share = share / torch.zeros_like(weight).index_add(0, owner, share).clamp(min=1e-6)[owner]
        centre, size = truth[owner].chunk(2, dim=1)
        target = torch.cat([((centre - places) / size).clamp(-0.5, 0.5), size.log()], dim=1)
        error = (predicted - target).abs().sum(1)
        losses.append((error * share * weight[owner]).sum() / (len(truth) + 1))
    return torch.stack(losses)


@torch.no_grad()
def matched(found: Tensor, scores: Tensor, truth: Tensor) -> Tensor:
    """Which of the boxes (K, 4) stand for a true one, when each of those gets one at most."""
    distance = reach(found[:, :2], truth)
    misfit = (found[:, None, 2:].log() - truth[:, 2:].log()).abs().sum(2)
    cost = torch.where(distance < 1.2, distance + 0.15 * misfit - scores[:, None], UNMATCHED).cpu()
    rows, columns = linear_sum_assignment(cost.nan_to_num(UNMATCHED))
    target = torch.zeros(len(found))
    target[rows] = (cost[rows, columns] < UNMATCHED).float()
    return target.to(found.device)


def matching_loss(found: Candidates, boxes: Tensor, trust: Tensor) -> Tensor:
    """Cross-entropy of the scores against one-to-one matches, for each object."""
    target = torch.zeros_like(found.logits)
    for row, (valid, scores) in enumerate(zip(found.valid, found.scores, strict=True)):
        target[row, valid] = matched(
            found.boxes[row, valid], scores[valid], boxes[row, trust[row] > 0]
        )
    final, lone = (
        (F.binary_cross_entropy_with_logits(each, target, reduction="none") * found.valid).sum(1)
        for each in (found.logits, found.lone_logits)
    )
    loss = final + LONE_WEIGHT * lone
    # Bounded, or one false alarm on an empty view would drown the rest of its batch.
    return loss / torch.maximum((trust > 0).sum(1) + 3, loss.detach() / 2)
