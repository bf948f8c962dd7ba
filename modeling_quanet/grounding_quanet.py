"""Finds a prompt in a photo from image-text similarities alone, so that new words work."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .configuration_quanet import QUANetConfig
from .decoder_quanet import mlp
from .encoders_quanet import constant

AFFINITY_TEMPERATURE = 0.07
PROTOTYPE_SHARPNESS = (1.0, 0.3)
VIEWS = 5
CUES = 4 * VIEWS + 1 + 2 * len(PROTOTYPE_SHARPNESS)


class Evidence(NamedTuple):
    """What grounding needs of a photo, whatever the prompt. N is the number of tokens."""

    appearance: Tensor  # (B, N, C) DINOv2 tokens of unit length
    views: Tensor  # (B, N, VIEWS, D) image-text embeddings of each token
    rivals: Tensor  # (B, N, VIEWS, 3) the reference words' best, good and mean scores
    meanings: Tensor  # (B, N, VIEWS, D) the blend of reference words that describes each token


class Grounding(NamedTuple):
    """Where and whether each of P prompts is in each photo."""

    presence: Tensor  # (B, P) logit that the photo holds it
    cosine: Tensor  # (B, P) of the prompt and the whole photo
    relevance: Tensor  # (B, P, N) logit that a token shows it
    guidance: Tensor  # (B, P, N, G) for the decoder
    exemplars: Tensor  # (B, P, K, N) weights over the tokens that show it best


def resample(maps: Tensor, box: tuple[float, ...], grid: tuple[int, int]) -> Tensor:
    """Read `box` (left, top, right, bottom, each 0 to 1) of (B, C, h, w) maps onto a new grid."""
    weights = []
    for start, end, new, old in zip(box[1::-1], box[:1:-1], grid, maps.shape[2:], strict=True):
        places = (start + (end - start) * (np.arange(new) + 0.5) / new) * old - 0.5
        distances = abs(places.clip(0, old - 1)[:, None] - np.arange(old))
        weights.append(constant((1 - distances).clip(0), maps))
    return torch.einsum("bchw,yh,xw->bcyx", maps, *weights)


class SummaryPool(nn.Module):
    """Summarises tokens (..., N, C) as their attended mean, plain mean and maximum."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Linear(width, 1, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        attended = (self.score(tokens).softmax(-2) * tokens).sum(-2)
        return torch.cat([attended, tokens.mean(-2), tokens.amax(-2)], dim=-1)


class Grounder(nn.Module):
    """A small network that sees how well the prompt fits each token next to everyday words.

    It never sees an embedding itself, so it has no way to learn the training classes.
    """

    words: Tensor
    typical: Tensor

    def __init__(self, config: QUANetConfig, clip_width: int) -> None:
        super().__init__()
        size = config.grounding_size
        self.register_buffer("words", torch.zeros(config.reference_words, clip_width))
        # The mean patch and photo embeddings, which favour some words whatever a photo shows.
        self.register_buffer("typical", torch.zeros(2 * clip_width))
        self.embed = mlp(CUES, 2 * size, size)
        self.context_pool, self.presence_pool = SummaryPool(size), SummaryPool(size)
        self.context = nn.Linear(3 * size, size)
        self.refine = mlp(size, 2 * size, size)
        self.relevance = nn.Linear(size, 1)
        self.presence = mlp(3 * size, size, 1)
        self.guidance_size = CUES + 2

    def distinctive(self, text: Tensor) -> Tensor:
        """Text embeddings without what all prompts have in common."""
        return F.normalize(text - self.words.mean(0), dim=-1)

    @torch.no_grad()
    def study(self, tokens: Tensor, clip_features: Tensor) -> Evidence:
        """Combine DINOv2 tokens (B, N, C) with their image-text features (B, N, 2D)."""
        appearance = F.normalize(tokens, dim=-1)
        patch, whole = clip_features.chunk(2, dim=-1)
        typical_patch, typical_whole = self.typical.chunk(2)
        # The patches are noisy; averaging over those that DINOv2 finds alike sharpens them.
        smooth = (appearance @ appearance.mT / AFFINITY_TEMPERATURE).softmax(-1) @ patch
        views = [
            smooth - typical_patch,
            smooth,
            patch - typical_patch,
            whole - typical_whole,
            whole,
        ]
        unit = F.normalize(torch.stack(views, dim=2), dim=-1)
        scores = 100 * unit @ self.words.T
        best, index = scores.topk(min(20, len(self.words)), dim=-1)
        rivals = torch.stack([best[..., :3].mean(-1), best.mean(-1), scores.mean(-1)], dim=-1)
        meanings = F.embedding_bag(
            index.flatten(0, 2),
            self.distinctive(self.words).to(best.dtype),
            per_sample_weights=(best / 2).softmax(-1).flatten(0, 2).to(best.dtype),
            mode="sum",
        )
        # In the precision of the products that read them, so that no prompt converts them again.
        appearance, unit = appearance.to(scores.dtype), unit.to(scores.dtype)
        return Evidence(appearance, unit, rivals, meanings.view_as(unit))

    def forward(self, evidence: Evidence, text: Tensor) -> Grounding:
        """Ground unit-length text embeddings (B, P, D)."""
        scores = 100 * torch.einsum("bnvd,bpd->bpnv", evidence.views, text)
        margins = (scores[..., None] - evidence.rivals[:, None]) / 4
        kinship = torch.einsum("bnvd,bpd->bpnv", evidence.meanings, self.distinctive(text))
        lead = scores[..., 0] - evidence.rivals[:, None, :, 0, 1]
        exemplars = torch.stack([(lead * k).softmax(-1) for k in PROTOTYPE_SHARPNESS], dim=2)
        prototypes = F.normalize(exemplars.flatten(1, 2) @ evidence.appearance, dim=-1)
        likeness = (prototypes @ evidence.appearance.mT).view_as(exemplars).mT
        cues = torch.cat(
            [
                margins.flatten(3),
                4 * kinship,
                (lead - lead.amax(-1, keepdim=True))[..., None] / 8,
                4 * likeness - 2,
                4 * (likeness - likeness.mean(2, keepdim=True)),
            ],
            dim=-1,
        )
        hidden = self.embed(cues)
        hidden = hidden + self.refine(hidden + self.context(self.context_pool(hidden))[:, :, None])
        relevance = self.relevance(hidden)
        verdict = relevance.detach()  # only its own loss trains it: drawn scenes have no real words
        return Grounding(
            presence=self.presence(self.presence_pool(hidden))[..., 0],
            cosine=scores[..., -1].float().mean(2) / 100,
            relevance=relevance[..., 0],
            guidance=torch.cat([cues / 2, verdict / 2, 4 * verdict.sigmoid() - 2], dim=-1),
            exemplars=torch.cat([exemplars, (2 * verdict.mT).softmax(-1)], dim=2),
        )
