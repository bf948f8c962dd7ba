"""The words that a QUANet is given before it trains, and which labels mean much the same."""

from itertools import compress
from pathlib import Path

import torch
from datasets import Dataset
from torch import Tensor

from modeling_quanet import QUANetModel, QUANetProcessor
from subitize.counting.precision import fast_precision
from subitize.data.schema import photo_of
from subitize.training.task import sampled

REFERENCE_WORDS = [
    word.strip() for word in Path(__file__).with_name("reference_words.txt").read_text().split(",")
]
RELATED = 0.42  # prompts more alike than this may name the same things
TYPICAL_PHOTOS = 200


def teach_words(
    model: QUANetModel, processor: QUANetProcessor, photos: Dataset, labels: list[str]
) -> None:
    """Give the grounder its reference words and the recogniser these labels, if they lack them."""
    grounder, recogniser = model.grounder, model.recogniser
    if grounder is not None and not grounder.words.any():
        grounder.typical.copy_(typical_features(model, processor, photos))
        grounder.words.copy_(embed(model, processor, REFERENCE_WORDS))
    if grounder is not None and recogniser is not None:
        model.config.known_words = list(dict.fromkeys([*model.config.known_words, *labels]))
        kept = recogniser.words[recogniser.words.any(1)]
        if added := model.config.known_words[len(kept) :]:
            recogniser.words = torch.cat(
                [kept, grounder.distinctive(embed(model, processor, added))]
            )


def related_labels(
    model: QUANetModel, processor: QUANetProcessor, labels: list[str]
) -> dict[str, set[str]]:
    """For each label, those that may name the same things, itself included."""
    if model.grounder is None:
        return {label: {label} for label in labels}
    vectors = dict(zip(REFERENCE_WORDS, model.grounder.words, strict=False))
    if new := [label for label in labels if label not in vectors]:
        vectors |= zip(new, embed(model, processor, new), strict=True)
    meanings = model.grounder.distinctive(torch.stack([vectors[label] for label in labels]))
    alike = (meanings @ meanings.T > RELATED).fill_diagonal_(True).tolist()
    return {label: set(compress(labels, row)) for label, row in zip(labels, alike, strict=True)}


def embed(model: QUANetModel, processor: QUANetProcessor, texts: list[str]) -> Tensor:
    tokens = {name: tensor.to(model.device) for name, tensor in processor.prompts(texts).items()}
    with fast_precision(model.device):
        return model.text(**tokens)[0][:, 0]


def typical_features(model: QUANetModel, processor: QUANetProcessor, photos: Dataset) -> Tensor:
    """The image-text model's mean patch and photo embeddings."""
    assert model.clip_image is not None
    means = []
    for row in sampled(photos, TYPICAL_PHOTOS):
        photo = photo_of(row)
        pixels = processor.pixels(photo, processor.grid_for(photo.width / photo.height))
        with fast_precision(model.device):
            features = model.clip_image(pixels[None].to(model.device), model.config.clip_tokens)
        means.append(features.mean((0, 2, 3)))
    return torch.stack(means).mean(0)
