"""Equation 4 of the paper, and this model's further terms."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .configuration_quanet import QUANetConfig
from .layers_quanet import Decoded
from .losses_quanet import (
    balanced_cross_entropy,
    counting_loss,
    cross_stream_ranking_loss,
    instance_loss,
    poisson_loss,
    quantity_alignment_loss,
    regional_loss,
    spacing_loss,
    sum_pool,
)
from .matching_quanet import box_loss, matching_loss

if TYPE_CHECKING:
    from .modeling_quanet import Findings


def weighted_losses(
    config: QUANetConfig,
    decoded: Decoded,
    findings: Findings,
    similarities: Tensor | None,
    labels: dict[str, Tensor],
) -> dict[str, Tensor]:
    """Each term, averaged over the batch. `similarities` are to the quantity prompts."""
    target, located = labels["density"], labels["located"]
    mass = sum_pool(target, config.cells_per_token)
    terms = {}
    if config.counting_weight:
        streams = decoded.streams if len(decoded.streams) > 1 else []  # one is the fused map
        terms["counting"] = located * counting_loss(
            decoded.density, streams, target, config.stream_weight, config.relative_counting
        )
    if similarities is not None:
        terms["alignment"] = quantity_alignment_loss(similarities, labels["factual"])
    if config.ranking_weight:
        truth, *streams = (
            sum_pool(maps, config.ranking_patch).flatten(1) for maps in (target, *decoded.streams)
        )
        terms["ranking"] = located * cross_stream_ranking_loss(
            streams, truth, config.ranking_interval, config.ranking_share
        )
    if config.regional_weight:
        predicted = sum_pool(decoded.density, config.cells_per_token)
        terms["regional"] = regional_loss(predicted, mass, labels["count"], located)
    if config.poisson_weight:
        terms["poisson"] = located * poisson_loss(decoded.density, target)
    if config.instance_weight:
        terms["instance"] = located * instance_loss(decoded.density, target, labels["owners"])
    if config.spacing_weight:
        terms["spacing"] = spacing_loss(decoded.log_spacing, labels["log_spacing"], mass)
    if decoded.objects is not None:
        truth, trust = labels["boxes"], labels["trust"]
        terms["box"] = box_loss(decoded.objects.box_map, truth, trust)
        terms["matching"] = located * matching_loss(decoded.objects, truth, trust)
    if config.grounding_weight and findings.grounding is not None and "presence" in labels:
        terms["grounding"] = torch.stack(
            [
                balanced_cross_entropy(getattr(found, name).float(), labels[name])
                for found in findings
                if found is not None
                for name in ("presence", "relevance")
            ]
        ).sum(0)
    weights = {name: getattr(config, f"{name}_weight") for name in terms}
    return {name: weights[name] * term.mean() for name, term in terms.items()}
