"""Adds a lesson to a copy of a model, ready to be tuned."""

import copy
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modeling_quanet import QUANetModel
from modeling_quanet.attributes_quanet import parsed
from modeling_quanet.configuration_quanet import LessonConfig
from modeling_quanet.exemplars_quanet import Looks
from modeling_quanet.lessons_quanet import Lesson, traits_of
from modeling_quanet.passes_quanet import EncodedPhoto
from modeling_quanet.predictor_quanet import QUANetPredictor
from modeling_quanet.scale_quanet import Estimate
from subitize.counting.pipeline import ObjectCountingPipeline
from subitize.counting.precision import fast_precision

from .marked import names_in
from .scenes import Scene

EXEMPLARS = 4
SAMPLES = 24  # of one name in one photo
MOST_SAMPLES = 96  # of one name


def own_copy(model: QUANetModel) -> QUANetModel:
    """A frozen copy that shares only the pretrained tensors, which nothing changes."""
    tensors = {
        id(each): nn.Parameter((each.clone() if model.is_trained(name) else each).detach(), False)
        for name, each in model.named_parameters()
    }
    return copy.deepcopy(model, tensors)


def with_lesson(
    counter: ObjectCountingPipeline, scenes: Sequence[Scene], is_close: bool
) -> QUANetModel:
    """The counter's model with a last lesson for these scenes' names.

    If it has a lesson for one of them, that goes on, and keeps its other names. Where the counter
    `is_close` by name alone, the lesson has no exemplars, which would change its answers.
    """
    model = own_copy(cast(QUANetModel, counter.model))
    names = names_in(scenes)
    looks, labels, prompt = studied(counter, scenes, names)
    traits, described = traits_of(looks)[0], list(model.config.lessons)
    earlier = [n for n, each in enumerate(described) if set(each["names"]) & set(names)]
    old = [(described.pop(n), cast(Lesson, model.lessons.pop(n))) for n in reversed(earlier)]
    for each, lesson in old:
        names += [name for name in each["names"] if name not in names]
        renumbered = torch.tensor([names.index(name) for name in each["names"]]).to(labels)
        traits = torch.cat([traits, lesson.samples])
        labels = torch.cat([labels, renumbered[lesson.sample_labels.argmax(1)]])
        prompt = each["prompt"] if len(old) == 1 and set(each["names"]) == set(names) else None
    kept = torch.cat([(labels == n).nonzero()[:MOST_SAMPLES, 0] for n in range(len(names))])
    by_name = is_close and prompt and not any(each["exemplars"] for each, _ in old)
    exemplars = 0 if by_name else EXEMPLARS
    new = LessonConfig(names=names, prompt=prompt, exemplars=exemplars, samples=len(kept))

    lesson = Lesson(model.config, new, model.vision.width).to(model.device)
    start = old[0][1] if old else model
    for name, layers in lesson.named_children():
        if name != "looks":
            layers.load_state_dict(getattr(start, name).state_dict())
    same = len(old) == 1 and set(old[0][0]["names"]) == set(names) and old[0][0]["exemplars"]
    for own, given in zip(lesson.looks, old[0][1].looks if same else typical(looks), strict=True):
        own.data.copy_(given[:, :exemplars])
    lesson.learn_names(traits[kept], F.one_hot(labels[kept], len(names)).float())
    model.lessons.append(lesson)
    model.config.lessons = [*described, dict(new)]
    return model.eval()


def studied(
    counter: ObjectCountingPipeline, scenes: Sequence[Scene], names: list[str]
) -> tuple[Looks, Tensor, str | None]:
    """How some marked objects look, the number of each one's name, and a prompt for them all."""
    predictor, rng = cast(QUANetPredictor, counter.predictor()), np.random.default_rng(0)
    kinds, parts, labels = {parsed(name).kind for name in names}, [], []
    photos: list[EncodedPhoto] = []
    with torch.no_grad(), fast_precision(counter.device):
        for scene in scenes:
            chosen = [
                (names.index(name), np.r_[each.points[i], each.extents[i]])
                for name, each in scene.marks.items()
                for i in rng.permutation(each.count)[:SAMPLES]
            ]
            if chosen:
                boxes = np.array([box for _, box in chosen]) / np.tile(scene.image.size, 2)
                photos.append(photo := predictor.encode(scene.image))
                empty = Estimate.empty(photo, photo.first_tiles, 1)
                _, tiles = predictor.first(empty, (photo, boxes))
                parts.append(predictor.passes.looks(photo, tiles, boxes))
                labels += [label for label, _ in chosen]
        prompt = kinds.pop() if len(kinds) == 1 else None
        if prompt:
            predictor.passes.describe(photos[:1])
            prompt = (
                prompt if predictor.passes.presences(photos[:1], [prompt])[photos[0]][0] else None
            )
    looks = Looks(*(torch.cat(each, dim=1).float() for each in zip(*parts, strict=True)))
    return looks, torch.tensor(labels, device=counter.device), prompt


def typical(looks: Looks) -> Looks:
    """`EXEMPLARS` objects, each the one that best stands for those that the others do not."""
    traits = traits_of(looks)[0] * torch.tensor([1.0] * looks.appearance.shape[2] + [0.15] * 3).to(
        looks.colour
    )
    distances, chosen = torch.cdist(traits, traits), []
    nearest = torch.full_like(distances[0], torch.inf)
    for _ in range(EXEMPLARS):
        chosen.append(int(torch.minimum(distances, nearest).sum(1).argmin()))
        nearest = torch.minimum(nearest, distances[chosen[-1]])
    return Looks(*(each[:, chosen] for each in looks))
