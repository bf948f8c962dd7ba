"""Turns views into QUANet's batches."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from modeling_quanet import QUANetProcessor
from modeling_quanet.prompts_quanet import category_prompt
from subitize.data.schema import floats
from subitize.training.settings import Settings

from .arguments import Batch, labelled_boxes
from .views import View, ViewSampler

FAINT = 0.003  # a few objects that cover less of a view than this are beyond sight
COARSE = 100  # fewer image-text tokens stand for a zoomed pass, which never decides presence
MOST_EXAMPLES = 3
CLICK_SHARE = 0.2  # of examples that are clicks, not boxes
BORROWED_SHARE = 0.5  # of views after a plain crop, whose examples are marked in that crop


class Batches(torch.utils.data.Dataset[Batch]):
    def __init__(
        self, sampler: ViewSampler, processor: QUANetProcessor, settings: Settings, grounded: bool
    ) -> None:
        self.sampler, self.processor, self.settings = sampler, processor, settings
        self.grounded = grounded

    def __getitem__(self, index: int) -> Batch:
        rng = np.random.default_rng([self.settings.seed, index])
        processor, patch, options = self.processor, self.processor.patch_size, self.settings.views
        sides = range(options.sides[0], options.sides[1] + 1, options.side_step)
        # Small views are cheaper, so they are drawn more often.
        rows, columns = sorted(sides[int(share)] for share in len(sides) * rng.random(2) ** 1.5)
        if options.upright_share and rng.random() < options.upright_share:
            rows, columns = columns, rows
        unnamed = bool(self.sampler.located_weights.any()) and rng.random() < options.unnamed_share
        views, shown_in = self._views(rng, (columns * patch, rows * patch), unnamed)

        texts = [view.prompts[0] for view in views]
        named = [view.real and options.name_quantities for view in views]
        labels = processor.labels(
            [text if known else "objects" for text, known in zip(texts, named, strict=True)],
            [view.marks.count for view in views],
            [labelled_boxes(view.marks, patch) for view in views],
            (rows, columns),
        )
        if any(each is not None for each in shown_in):
            labels |= example_labels(rng, views, shown_in, patch)
        pixels = torch.from_numpy(np.stack([np.asarray(view.scene.image) for view in views]))
        batch = Batch(pixel_values=pixels.permute(0, 3, 1, 2), labels=labels)
        if unnamed:
            return batch
        tokens = processor.prompts(texts)
        batch["input_ids"], batch["attention_mask"] = tokens["input_ids"], tokens["attention_mask"]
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

    def _views(
        self, rng: Generator, size: tuple[int, int], unnamed: bool
    ) -> tuple[list[View], list[int | None]]:
        """A batch's views, and for each the view in which any examples of it are marked."""
        views: list[View] = []
        shown_in: list[int | None] = []
        for index in range(self.settings.batch_size):
            marked = unnamed or rng.random() < self.settings.views.example_share
            if not marked or not self.sampler.located_weights.any():
                views.append(self.sampler.draw(rng, size))
                shown_in.append(None)
            elif (
                views
                and (photo := views[-1].photo) is not None
                and len(views[-1].marks.points)
                and rng.random() < BORROWED_SHARE
            ):
                views.append(self.sampler.draw_after(rng, size, photo, views[-1].prompts[0]))
                shown_in.append(index - 1)
            else:
                views.append(self.sampler.draw(rng, size, by_example=True))
                shown_in.append(index)
        return views, shown_in


def example_labels(
    rng: Generator, views: list[View], shown_in: list[int | None], patch: int
) -> dict[str, Tensor]:
    """Up to three objects for each view, marked about as carefully as a person does."""
    boxes = np.zeros((len(views), MOST_EXAMPLES, 4), np.float32)
    sizes, mask = np.zeros_like(boxes[..., 2:]), np.zeros(boxes.shape[:2], bool)
    for index, source in enumerate(shown_in):
        if source is None:
            continue
        marks, own = views[source].marks, views[index].marks
        number = min(marks.count, int(rng.choice([1, 2, MOST_EXAMPLES], p=[0.25, 0.15, 0.6])))
        chosen = rng.choice(marks.count, number, False, marks.sizes / marks.sizes.sum())
        extents = marks.extents[chosen] * rng.lognormal(0, 0.1, (number, 2))
        points = marks.points[chosen] + extents * rng.normal(0, 0.06, (number, 2))
        clicked = rng.random() < CLICK_SHARE
        boxes[index, :number] = np.column_stack([points, extents * (not clicked)]) / patch
        mask[index, :number] = True
        if source == index:
            sizes[index] = boxes[index, :, 2:]
        elif len(own.points) and rng.random() < 0.5:  # as for another tile of the same photo
            sizes[index, :number] = rng.choice(own.extents, number) / patch
        elif rng.random() < 0.5:
            sizes[index] = boxes[index, :, 2:] * (not len(own.points))
    photos = [index if source is None else source for index, source in enumerate(shown_in)]
    parts = {"photos": photos, "boxes": boxes, "sizes": sizes, "mask": mask}
    return {f"example_{name}": torch.tensor(values) for name, values in parts.items()}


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
