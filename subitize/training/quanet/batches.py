"""Turns views into QUANet's batches."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from modeling_quanet import QUANetProcessor
from modeling_quanet.prompts_quanet import category_prompt
from subitize.data.schema import floats
from subitize.training.settings import Settings

from .scenes import NO_MARKS
from .views import View, ViewSampler

FAINT = 0.003  # a few objects that cover less of a view than this are beyond sight
COARSE = 100  # with fewer tokens CLIP stands for a zoomed pass, which never decides presence


class Batches(torch.utils.data.Dataset[dict[str, Any]]):
    def __init__(
        self, sampler: ViewSampler, processor: QUANetProcessor, settings: Settings, grounded: bool
    ) -> None:
        self.sampler, self.processor, self.settings = sampler, processor, settings
        self.grounded = grounded

    def __getitem__(self, index: int) -> dict[str, Any]:
        rng = np.random.default_rng([self.settings.seed, index])
        processor, patch, options = self.processor, self.processor.patch_size, self.settings.views
        sides = range(options.sides[0], options.sides[1] + 1, options.side_step)
        # Small views are cheaper, so they are drawn more often.
        rows, columns = sorted(sides[int(share)] for share in len(sides) * rng.random(2) ** 1.5)
        size = columns * patch, rows * patch
        views = [self.sampler.draw(rng, size) for _ in range(self.settings.batch_size)]

        marks = [view.scene.marks.get(view.prompts[0], NO_MARKS) for view in views]
        texts = [view.prompts[0] for view in views]
        labels = processor.labels(
            [text if view.real else "objects" for text, view in zip(texts, views, strict=True)],
            [each.count for each in marks],
            [each.points / patch for each in marks],
            [each.sizes / patch for each in marks],
            (rows, columns),
        )
        pixels = torch.from_numpy(
            np.stack([np.asarray(view.scene.image) for view in views])
        ).permute(0, 3, 1, 2)
        batch: dict[str, Any] = {
            "pixel_values": pixels,
            **processor.prompts(texts),
            "labels": labels,
        }
        if self.grounded:
            probes = [[category_prompt(text) for text in view.prompts[1:]] for view in views]
            targets = [grounding_targets(view, (rows, columns)) for view in views]
            labels |= processor.prompt_sets("probe", probes)
            labels["named"] = torch.tensor([view.real for view in views])
            labels["presence"] = torch.stack([presence for presence, _ in targets])
            labels["relevance"] = torch.stack([relevance for _, relevance in targets])
            if options.clip_tokens:
                batch["clip_tokens"] = int(rng.choice(options.clip_tokens))
                if batch["clip_tokens"] < COARSE:
                    labels["presence"].fill_(-1)
        return batch


def grounding_targets(view: View, grid: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """For each prompt, whether the view (P,) and each token (P, N) shows it; -1 is unknown."""
    presence = np.full(len(view.prompts), -1, np.int8)
    relevance = np.full((len(view.prompts), *grid), -1, np.int8)
    size = np.array(view.scene.image.size)
    scale = grid[::-1] / size
    for index, prompt in enumerate(view.prompts if view.real else []):
        marks = view.scene.marks.get(prompt)
        if marks is None:
            presence[index], relevance[index] = 0, 0
        elif not marks.located:
            presence[index] = 1
        elif marks.count:
            visible = marks.count >= 5 or marks.extents.prod(1).sum() > FAINT * size.prod()
            if visible and not view.pasted:
                presence[index] = 1
            centres, radii = marks.points * scale, (marks.extents * scale / 2).clip(min=0.7)
            across, down = (
                floats((np.arange(side) + 0.5 - centres[:, [i]]) / radii[:, [i]]) ** 2
                for i, side in enumerate(grid[::-1])
            )
            reach = np.sqrt((down[:, :, None] + across[:, None]).min(0))
            relevance[index] = np.select([reach < 0.85, reach > 1.6], [1, 0], -1)
    return torch.from_numpy(presence), torch.from_numpy(relevance).flatten(1)
