"""The photos that a lesson is taught from, as scenes whose objects all have a size."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from PIL import ImageDraw
from scipy.spatial import KDTree

from modeling_quanet.prompts_quanet import category_of
from subitize.counting.pipeline import ObjectCountingPipeline
from subitize.counting.result import NO_POINTS, CountResult
from subitize.data.readers import read
from subitize.data.schema import Objects, labels_by_source, objects_of, photo_of
from subitize.training.task import sampled

from .crops import reduced
from .scenes import NO_MARKS, Marks, Scene, marks_of

MOST_PHOTOS = 12
CLICKS = 3
type Marked = str | os.PathLike[str] | Iterable[CountResult | Iterable[CountResult]]


def scenes_in(data: Marked) -> list[Scene]:
    """A scene for each photo, with its marks under their names as prompts."""
    scenes = list(from_folder(data) if isinstance(data, str | os.PathLike) else from_results(data))
    if not any(each.count for scene in scenes for each in scene.marks.values()):
        raise ValueError("Teaching needs a photo with at least one marked object.")
    return [reduced(scene) for scene in scenes]


def names_in(scenes: Iterable[Scene]) -> list[str]:
    return list(dict.fromkeys(k for s in scenes for k, each in s.marks.items() if each.count))


def from_folder(folder: str | os.PathLike[str]) -> Iterable[Scene]:
    photos = read(os.fspath(folder), "train", announce=True)
    note_surplus(len(photos))
    names = set().union(*labels_by_source(photos).values())
    for row in sampled(photos, MOST_PHOTOS):
        image, kinds = photo_of(row), objects_of(row)
        if vague := [
            *names.intersection(row["uncounted"]),
            *(each.label for each in kinds if not each.located),
        ]:
            raise ValueError(
                f'{row["image"]["path"]} does not mark each of its "{vague[0]}". Teaching needs '
                "their places. The finetune recipe can learn from counts alone."
            )
        yield named(Scene(image, {}), kinds)


def from_results(answers: Iterable[CountResult | Iterable[CountResult]]) -> Iterable[Scene]:
    photos: list[list[CountResult]] = []
    for answer in [answers] if isinstance(answers, CountResult) else answers:
        for result in [answer] if isinstance(answer, CountResult) else answer:
            if not isinstance(result, CountResult):
                raise TypeError("Teach from a folder of marked photos, or from results.")
            if not (same := next((p for p in photos if p[0].image == result.image), [])):
                photos.append(same)
            same.append(result)
    note_surplus(len(photos))
    for results in photos[-MOST_PHOTOS:]:
        if not results[0].locates:
            raise ValueError(NO_POINTS)
        # The last word on each name stands. Only its points are a person's, not its boxes.
        points = {each.prompt: np.asarray(each.points) for each in results}
        kinds = [Objects(name, len(xy), xy, np.zeros((0, 4))) for name, xy in points.items()]
        scene = named(Scene(results[0].image, {}), kinds)
        yield scene if results[0].region is None else masked(scene, results[0].region)


def note_surplus(photos: int) -> None:
    if photos > MOST_PHOTOS:
        print(
            f"Teaching from {MOST_PHOTOS} of the {photos} photos. The finetune recipe uses all.",
            file=sys.stderr,
        )


def named(scene: Scene, kinds: Iterable[Objects]) -> Scene:
    marks: dict[str, Marks] = defaultdict(lambda: NO_MARKS)
    for each in kinds:
        marks[category_of(each.label)] += marks_of(each, scene.image.size)
    return replace(scene, marks=dict(marks))


def masked(scene: Scene, region: np.ndarray) -> Scene:
    """Grey outside a polygon, where objects are not marked."""
    image, mask = scene.image.copy(), scene.image.convert("L").point(lambda _: 255)
    ImageDraw.Draw(mask).polygon(region.ravel().tolist(), fill=0)
    image.paste((128, 128, 128), mask=mask)
    return replace(scene, image=image)


def with_sizes(scene: Scene, counter: ObjectCountingPipeline) -> Scene:
    """Give bare points the sizes of what the model finds when a few of them are clicked."""
    every = sum(scene.marks.values(), NO_MARKS)
    if every.boxed.all():
        return scene
    clicks = every.points[np.linspace(0, every.count - 1, CLICKS + 2)[1:-1].round().astype(int)]
    boxes = counter(scene.image, examples=clicks.clip(min=1.01)).boxes
    if not len(boxes):
        return scene
    centres, extents = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    marks = {}
    for name, each in scene.marks.items():
        gaps, nearest = KDTree(centres).query(each.points)
        found = (gaps < extents[nearest].min(1, initial=np.inf) / 2) & ~each.boxed
        if found.any():
            usual = np.median(extents[nearest[found]], axis=0)
            guesses = np.where(found[:, None], extents[nearest].clip(usual / 2, 2 * usual), usual)
            each = replace(each, extents=np.where(each.boxed[:, None], each.extents, guesses))
        marks[name] = each
    return replace(scene, marks=marks)
