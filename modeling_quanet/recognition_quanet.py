"""Knows the trained labels by sight, which finds things that the image-text model misses."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

FAMILIAR = 0.8  # a prompt this like a trained label, once both are made distinctive, is that label
BEST_TOKENS = 3
RECOGNITION_CUES = 3


class Recognition(NamedTuple):
    """Where each of P prompts is in each photo. It means something only for the familiar ones."""

    familiar: Tensor  # (B, P)
    presence: Tensor  # (B, P) logit
    relevance: Tensor  # (B, P, N) logit

    def cues(self) -> Tensor:
        """The first prompt's (B, N, RECOGNITION_CUES) for the decoder."""
        logits = self.relevance[:, 0].detach()
        return torch.stack([logits.clamp(-8, 8) / 4, 2 * logits.sigmoid(), logits * 0 + 1], dim=-1)


class Recogniser(nn.Module):
    """Turns a prompt into a linear classifier of DINOv2's tokens."""

    words: Tensor

    def __init__(self, known_words: int, text_width: int, token_width: int) -> None:
        super().__init__()
        self.register_buffer("words", torch.zeros(known_words, text_width))
        self.classifier = nn.Linear(text_width, token_width + 1)

    def forward(self, tokens: Tensor, text: Tensor) -> Recognition:
        """Look in tokens (B, N, C) for distinctive, unit-length text embeddings (B, P, D)."""
        classifier = self.classifier(text)
        relevance = (classifier[..., 1:] @ tokens.mT / 8 + classifier[..., :1]).float()
        best = relevance.topk(min(BEST_TOKENS, tokens.shape[1]), dim=-1).values
        familiar = (text @ self.words.T).amax(-1) > FAMILIAR
        return Recognition(familiar, best.mean(-1) - 2, relevance)
