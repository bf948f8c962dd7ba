"""DE-CLIP's losses. Each returns one value for each crop."""

import torch
import torch.nn.functional as F
from torch import Tensor

FEW = 5.0  # added to a count before dividing by it, so that near-empty crops do not dominate


def alignment_ranking_loss(similarities: Tensor, ranks: Tensor, margin: float) -> Tensor:
    """Equation 3: a crop's own prompt, `ranks` (...), must lead its (..., N) others by `margin`."""
    own = similarities.gather(-1, ranks[..., None])
    return F.relu(margin + similarities - own).sum(-1) - margin  # the own prompt's term is margin


def number_weights(values: Tensor, numbers: Tensor) -> Tensor:
    """The distribution (..., N) over the two nearest of the rising `numbers` with this mean."""
    above = ((values[..., None] - numbers[:-1]) / numbers.diff()).clamp(0, 1)
    return F.pad(above, (1, 0), value=1) - F.pad(above, (0, 1))


def scale_loss(
    similarities: Tensor, density: Tensor, target: Tensor, known: Tensor, numbers: Tensor
) -> Tensor:
    """Ties the numbers to real counts, on the patches (..., P) whose `target` is `known`.

    A patch is matched, by its similarities (..., P, N), to the count of a tile as full as it is.
    """
    wanted = number_weights(target * target.shape[-1], numbers)
    mismatch = (torch.xlogy(wanted, wanted) - wanted * similarities.log_softmax(-1)).sum(-1)
    error = ((density - target) * known).sum(-1).abs()
    scale = torch.maximum((target * known).sum(-1) + FEW, error.detach())
    return (mismatch * known).mean(-1) + error / scale


def nesting_loss(density: Tensor) -> Tensor:
    """Each of the nested crops (B, N, h, w) must count as the middle of the next larger one.

    The closer look is the better one, so only the larger crop learns from it.
    """
    crops, side = density.shape[1], density.shape[-1]
    inner = torch.arange(1, crops, device=density.device)[:, None]
    reach = side / 2 * inner / (inner + 1)
    distance = (torch.arange(side, device=density.device) + 0.5 - side / 2).abs()
    inside = (reach - distance + 0.5).clamp(0, 1)  # the share of each row within the smaller crop
    middle = (density[:, 1:] * inside[:, :, None] * inside[:, None]).sum((2, 3))
    closer = density[:, :-1].detach().sum((2, 3))
    return ((middle + FEW) / (closer + FEW)).log().abs()
