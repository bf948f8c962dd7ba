"""QUANet's losses. Each takes a batch and returns one value for each image, shaped (B,)."""

import torch
import torch.nn.functional as F
from torch import Tensor

LEAST_ENERGY = 1 / 180  # about that of one large object's Gaussian
REGIONS = ((2, 0.5), (6, 1.0))  # a window's side in tokens, and its weight


def sum_pool(maps: Tensor, side: int) -> Tensor:
    """Sum (B, H, W) maps over square patches, keeping partial ones at the edges."""
    return F.avg_pool2d(maps[:, None], side, ceil_mode=True, divisor_override=1)[:, 0]


def squared_error(density: Tensor, target: Tensor, relative: bool) -> Tensor:
    """One term of equation 1, as published or relative to the maps' own energy.

    The relative form weighs a photo of five objects like a photo of five hundred.
    """
    error = (density - target).square().sum((1, 2))
    if not relative:
        return error
    energy = (target.square() + density.detach().square()).sum((1, 2)) / 2
    return error / (energy + LEAST_ENERGY)


def counting_loss(
    density: Tensor, streams: list[Tensor], target: Tensor, stream_weight: float, relative: bool
) -> Tensor:
    """Equation 1: squared error of the fused map and of each stream's, all (B, H, W)."""
    loss = squared_error(density, target, relative)
    for stream in streams:
        loss = loss + stream_weight * squared_error(stream, target, relative)
    return loss


def quantity_alignment_loss(similarities: Tensor, factual: Tensor) -> Tensor:
    """Equation 2, for (B, N + 1) similarities in order of rising count.

    `factual` (B,) indexes the true count. It must score highest, and on each side of it a nearer
    count must outscore a farther one.
    """
    negatives = similarities.shape[1] - 1
    factual = factual[:, None]
    contrast = F.relu(similarities - similarities.gather(1, factual)).sum(1) / negatives
    rise = similarities.diff(dim=1)  # pair i is prompts i and i + 1
    pair = torch.arange(negatives, device=similarities.device)
    below, above = pair + 1 < factual, pair > factual
    disorder = (F.relu(-rise) * below + F.relu(rise) * above).sum(1)
    return contrast + disorder / (below | above).sum(1)


def cross_stream_ranking_loss(
    streams: list[Tensor], target: Tensor, interval: int, share: float = 1.0
) -> Tensor:
    """Equation 3, for (B, n) patch counts, over the fullest `share` of the patches.

    With the patches in falling order of true count, none may exceed the one `interval` places
    before it, in its own stream or in the other.
    """
    kept = max(interval + 1, round(share * target.shape[1]))
    order = target.argsort(dim=1, descending=True, stable=True)[:, :kept]
    ranked = torch.stack([stream.gather(1, order) for stream in streams])
    excess = F.relu(ranked[:, None, :, interval:] - ranked[None, :, :, :-interval])
    return excess.sum((0, 1, 3)) / max(1, excess.shape[3])


def regional_loss(density: Tensor, target: Tensor, counts: Tensor, located: Tensor) -> Tensor:
    """Relative L1 error of the count, in sliding windows and overall, for maps on the token grid.

    Squared error alone hardly notices a wrong total. Images that are not `located` have a count
    but no points, and take the overall term only.
    """
    loss = (density.sum((1, 2)) - counts).abs()
    for side, weight in REGIONS:
        padded = F.pad(density - target, [side // 2] * 4)[:, None]
        windows = F.avg_pool2d(padded, side, stride=side // 2, divisor_override=4)
        loss = loss + weight * located * windows.abs().sum((1, 2, 3))
    # Bounded, or one false alarm on an empty view would drown the rest of its batch.
    return loss / torch.maximum(counts + 5, loss.detach() / 2)


def poisson_loss(density: Tensor, target: Tensor) -> Tensor:
    """Half the Poisson deviance of positive (B, H, W) maps, for each object.

    Squared error cannot revive a map that has fallen to zero, and is lowest for an empty one
    where the place of an object is unsure. This spreads the object over its likely places.
    """
    surprise = target.xlogy(target) - target * (density + 1e-20).log()
    total, truth = density.sum((1, 2)), target.sum((1, 2))
    return (total - truth + surprise.sum((1, 2))) / torch.maximum(truth + 2, total.detach() / 2)


def instance_loss(density: Tensor, target: Tensor, owners: Tensor) -> Tensor:
    """Relative L1 error of the mass in each region that `owners` (B, H, W) numbers.

    A region is one object's surroundings, so it asks that each be one, wherever its peak lies.
    """
    error, owners = (density - target).flatten(1), owners.flatten(1).long()
    loss = (
        error.new_zeros(len(error), error.shape[1] + 2).scatter_add(1, owners, error).abs().sum(1)
    )
    return loss / torch.maximum(target.sum((1, 2)) + 2, loss.detach() / 2)


def spacing_loss(log_spacing: Tensor, target: Tensor, mass: Tensor) -> Tensor:
    """L1 error of the objects' log spacing, weighted by the objects in each token."""
    return ((log_spacing - target).abs() * mass).sum((1, 2)) / (mass.sum((1, 2)) + 1)


def balanced_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """Binary cross-entropy in which an image's ones weigh as much as its zeros; -1 is ignored."""
    logits, target = logits.flatten(1), target.flatten(1)
    sides = torch.stack([target == 1, target == 0])
    losses = F.softplus(torch.stack([-logits, logits]))
    return ((losses * sides).sum(2) / sides.sum(2).clamp(min=1)).mean(0)
