"""What the loop needs to train QUANet: a new model, its processor and its batches."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from huggingface_hub import cached_assets_path
from torch import Tensor
from tqdm import tqdm

from modeling_quanet import QUANetModel, QUANetProcessor
from modeling_quanet.backbones_quanet import new_config, new_processor
from modeling_quanet.prompts_quanet import category_prompt
from subitize.data.scenes import NO_MARKS
from subitize.data.schema import labels_by_source, photo_of
from subitize.data.views import View, ViewSampler
from subitize.loading import pretrained

from .settings import Settings

REFERENCE_WORDS = Path(__file__).with_name("reference_words.txt")
RELATED = 0.42  # prompts more alike than this may name the same things
FAINT = 0.006  # a few objects that cover less of a view than this are beyond CLIP's sight


def prepare(
    settings: Settings, photos: Dataset, device: torch.device
) -> tuple[QUANetModel, QUANetProcessor, "Batches"]:
    words = [word.strip() for word in REFERENCE_WORDS.read_text().split(",")]
    config = new_config(**{"reference_words": len(words), **settings.model})
    processor = new_processor(config, **settings.processor)
    model = QUANetModel(config)
    model.load_state_dict({**model.state_dict(), **pretrained(config)})
    model.freeze_backbones()
    model.to(device)

    labels = sorted(set().union(*labels_by_source(photos).values(), *photos["uncounted"]))
    related = {label: {label} for label in labels}
    features = None
    if model.grounder is not None:
        features = cached_clip_features(model, processor, photos)
        sample = features[:: max(1, len(features) // 500)]
        typical = np.mean([np.load(path).mean((0, 1), np.float32) for path in sample], axis=0)
        model.grounder.typical.copy_(torch.from_numpy(typical))
        model.grounder.words.copy_(embed(model, processor, words))
        meanings = model.grounder.distinctive(embed(model, processor, labels))
        for label, alike in zip(labels, (meanings @ meanings.T > RELATED).tolist(), strict=True):
            related[label] |= {other for other, near in zip(labels, alike, strict=True) if near}
    sampler = ViewSampler(photos, features, related, settings.views, processor.short_side)
    return model, processor, Batches(sampler, processor, settings, features is not None)


def embed(model: QUANetModel, processor: QUANetProcessor, texts: list[str]) -> Tensor:
    tokens = {name: tensor.to(model.device) for name, tensor in processor.prompts(texts).items()}
    return model.text(**tokens)[0][:, 0]


def cached_clip_features(model: Any, processor: QUANetProcessor, photos: Dataset) -> list[Path]:
    """A file of CLIP's features for each photo. A pass for each view would double the cost."""
    revision = model.config.text_backbone.rpartition("@")[2]
    folder = cached_assets_path("subitize", "clip", f"{revision}-{model.config.clip_tokens}")
    paths = []
    for row in tqdm(photos, desc="Encoding photos with CLIP", delay=2, mininterval=1):
        pixels = np.array(photo_of(row))
        key = hashlib.sha256(pixels.tobytes() + str(pixels.shape).encode()).hexdigest()
        paths.append(folder / f"{key}.npy")
        if not paths[-1].exists():
            features = model.text.embed_image(processor.normalize(pixels)[None].to(model.device))
            partial = folder / f"{key}.partial.npy"
            np.save(partial, features[0].permute(1, 2, 0).half().contiguous().cpu().numpy())
            partial.replace(paths[-1])
    return paths


class Batches(torch.utils.data.Dataset[dict[str, Any]]):
    """An endless series of batches, each decided by the seed and its index."""

    def __init__(
        self, sampler: ViewSampler, processor: QUANetProcessor, settings: Settings, grounded: bool
    ) -> None:
        self.sampler, self.processor, self.settings = sampler, processor, settings
        self.grounded = grounded

    def __getitem__(self, index: int) -> dict[str, Any]:
        rng = np.random.default_rng([self.settings.seed, index])
        processor, patch = self.processor, self.processor.patch_size
        low, high = self.settings.views.sides
        # Small views are cheaper, so they are drawn more often.
        rows, columns = sorted(
            low + int(share) for share in (high - low + 1) * rng.random(2) ** 1.5
        )
        size = columns * patch, rows * patch
        views = [self.sampler.draw(rng, size) for _ in range(self.settings.batch_size)]

        marks = [view.scene.marks.get(view.prompts[0], NO_MARKS) for view in views]
        prompts = [[reworded(rng, prompt) for prompt in view.prompts] for view in views]
        texts = [row[0] for row in prompts]
        labels = processor.labels(
            # A drawn shape's label is borrowed, so its quantity prompts name no class.
            [text if view.real else "objects" for text, view in zip(texts, views, strict=True)],
            [each.count for each in marks],
            [each.points / patch for each in marks],
            [each.sizes / patch for each in marks],
            (rows, columns),
        )
        pixels = [processor.normalize(np.array(view.scene.image)) for view in views]
        batch = {"pixel_values": torch.stack(pixels), **processor.prompts(texts), "labels": labels}
        if self.grounded:
            features: list[Any] = [view.scene.features for view in views]
            batch["clip_features"] = torch.stack(features)
            probes = [[category_prompt(text) for text in row[1:]] for row in prompts]
            targets = [grounding_targets(view, (rows, columns)) for view in views]
            labels |= processor.prompt_sets("probe", probes)
            labels["presence"] = torch.stack([presence for presence, _ in targets])
            labels["relevance"] = torch.stack([relevance for _, relevance in targets])
        return batch


def reworded(rng: np.random.Generator, label: str) -> str:
    """Users write plurals, and most data sets singulars."""
    if label == "person":
        return str(rng.choice(["person", "people"]))
    if rng.random() < 0.4 or label.endswith(("s", "sh", "people", "geese", "sheep")):
        return label
    return label + ("es" if label.endswith(("ch", "x", "to")) else "s")


def grounding_targets(view: View, grid: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """For each prompt, whether the view (P,) and each token (P, N) shows it; -1 is unknown."""
    presence = torch.full((len(view.prompts),), -1)
    relevance = torch.full((len(view.prompts), grid[0] * grid[1]), -1)
    if not view.real:
        return presence, relevance
    size = np.array(view.scene.image.size)
    x, y = np.meshgrid(*(np.arange(side) + 0.5 for side in grid[::-1]))
    tokens = np.column_stack([x.ravel(), y.ravel()])
    scale = grid[::-1] / size
    for index, prompt in enumerate(view.prompts):
        marks = view.scene.marks.get(prompt)
        if marks is None:
            presence[index], relevance[index] = 0, 0
        elif not marks.located:
            presence[index] = 1
        elif marks.count:
            if marks.count >= 5 or marks.extents.prod(1).sum() > FAINT * size.prod():
                presence[index] = 1
            radii = (marks.extents * scale / 2).clip(min=0.7)
            reach = np.linalg.norm((tokens[:, None] - marks.points * scale) / radii, axis=2).min(1)
            relevance[index] = torch.from_numpy(np.select([reach < 0.85, reach > 1.6], [1, 0], -1))
    return presence, relevance
