"""Gives each object at most one of the names that were asked together."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from scipy.cluster.vq import kmeans, vq

from .attributes_quanet import Name
from .colours_quanet import COLOURS, colour_distances
from .detections_quanet import Detections
from .encoders_quanet import normalized
from .passes_quanet import EncodedPhoto, Passes
from .prompts_quanet import one_prompt
from .sampling_quanet import in_boxes

MOSTLY, FEW_CROPS = 0.6, 3
MOST_CROPS = 24  # objects of like colours share a crop, and so a verdict
CLOSE_FITS, CLOSE_COLOURS = 0.03, 0.1
CROP_SIDE = 96
CROP_MARGIN = 1.15
SWATCH = 0.5  # of an object's sides: the part whose colour stands for it


class Namer:
    def __init__(self, passes: Passes, photo: EncodedPhoto) -> None:
        self.passes, self.photo = passes, photo
        self.contested: Counter[str] = Counter()  # close calls, by kind or by description

    def chosen(
        self, found: dict[str, Detections], names: Sequence[Name]
    ) -> list[NDArray[np.bool_]]:
        """For each name, which of the objects that were found for its kind are its own."""
        own = self._kinds(found)
        masks: dict[Name, NDArray[np.bool_]] = {}
        for kind, label in dict.fromkeys((name.kind, name.label) for name in names):
            objects = found[kind]
            asked = [name for name in names if (name.kind, name.label) == (kind, label)]
            verdict = np.full(len(objects), -1)
            if (theirs := own[kind] & (objects.labels == label)).any():
                verdict[theirs] = self._attributes(objects[theirs], asked)
            masks |= {name: verdict == index for index, name in enumerate(asked)}
        return [masks[name] for name in names]

    def fits_a_part(self, one: Detections, kind: str) -> bool:
        """Whether the name fits the middle third of an object about as well as all of it."""
        if self.passes.model.clip_image is None:
            return True
        both = Detections.joined(
            [one, Detections.of(one.boxes / np.float32([1, 1, 3, 3]), one.scores)]
        )
        whole, part = (self._crops(both) * self.passes.embed([kind])[0][0].float()).sum(1)
        return bool(part > whole - self.passes.processor.part_slack)

    def _kinds(self, found: dict[str, Detections]) -> dict[str, NDArray[np.bool_]]:
        """An object that several kinds found goes to the one that describes its patches best.

        A kind that was taught comes before any that was not.
        """
        own = {kind: np.ones(len(objects), bool) for kind, objects in found.items()}
        kinds = [kind for kind, objects in found.items() if len(objects)]
        if len(kinds) < 2 or (features := self.photo.clip_features) is None:
            return own
        text, fits = self.passes.embed(kinds, one_prompt)[0][:, 0].float(), {}
        taught = np.isin(kinds, [each["names"][0] for each in self.passes.model.config.lessons])
        for kind in kinds:
            boxes = torch.from_numpy(found[kind].boxes).to(text.device)[None]
            patches = in_boxes(features[:, : text.shape[1]], boxes, (1, 1))[0]
            fits[kind] = (patches[:, None] * text).sum(2).cpu().numpy() + taught
        for first, kind in enumerate(kinds):
            for second, rival in enumerate(kinds[:first]):
                twins = found[kind].twins_in(found[rival])
                mine, theirs = np.flatnonzero(twins >= 0), twins[twins >= 0]
                fit = fits[kind][mine] + fits[rival][theirs]
                wins = fit[:, first] > fit[:, second]
                close = abs(fit[:, first] - fit[:, second]) < CLOSE_FITS
                self.contested.update(dict.fromkeys((kind, rival), int(close.sum())))
                own[kind][mine[~wins]] = own[rival][theirs[wins]] = False
        return own

    def _attributes(self, objects: Detections, asked: Sequence[Name]) -> NDArray[np.intp]:
        """The index of each object's name among those of its kind, or -1.

        A name with no attribute takes the objects that the others leave.
        """
        plain = (index for index, name in enumerate(asked) if not (name.colour or name.opposite))
        verdict = np.full(len(objects), next(plain, -1))
        for index, name in enumerate(asked):
            if name.opposite:
                verdict[self._fits(objects, name.description, name.opposite)] = index
        if coloured := {index: name for index, name in enumerate(asked) if name.colour}:
            colours = self._colours(objects, list(coloured.values()))
            for index, name in coloured.items():
                verdict[colours == name.colour] = index
        return verdict

    def _colours(self, objects: Detections, asked: Sequence[Name]) -> NDArray[np.str_]:
        """Each object's colour. A near tie goes to one that was asked for."""
        names, wanted = np.array(list(COLOURS)), [str(name.colour) for name in asked]
        lead = self.passes.processor.asked_lead * np.isin(names, wanted)
        distances = colour_distances(self._swatches(objects)) - lead
        colours, gaps = names[distances.argmin(1)], distances - distances.min(1, keepdims=True)
        close = (gaps < CLOSE_COLOURS) & ((gaps < CLOSE_COLOURS).sum(1, keepdims=True) > 1)
        for name in asked:
            self.contested[name.description] += int(close[:, names == name.colour].sum())
        usual = Counter(colours).most_common(1)[0][0]
        most = colours == usual
        if usual in wanted or most.mean() < MOSTLY:
            return colours
        # A colour may be part of a name and not quite true: red onions are purple.
        some = objects[most].surest(FEW_CROPS)
        for name in asked:
            if (
                name.colour not in colours
                and self._fits(some, name.description, f"{usual} {name.kind}").all()
            ):
                colours[most] = name.colour
                break
        return colours

    def _fits(self, objects: Detections, description: str, other: str) -> NDArray[np.bool_]:
        """Whether one description fits each object's crop better than another does."""
        samples = nearest = np.arange(len(objects))
        if len(objects) > MOST_CROPS:
            swatches = self._swatches(objects)
            samples = np.unique(vq(kmeans(swatches, MOST_CROPS, 1, rng=0)[0], swatches)[0])
            nearest = vq(swatches, swatches[samples])[0]
        first, second = self.passes.embed([description, other])[0][:, 0].float()
        leads = (self._crops(objects[samples]) * (first - second)).sum(1)
        return (leads > 0).cpu().numpy()[nearest]

    def _swatches(self, objects: Detections) -> NDArray[np.float32]:
        """The median colour (N, 3) of each object's middle."""
        middles = np.float32([self._cut(box[:2], SWATCH * box[2:], 5) for box in objects.boxes])
        return np.median(middles.reshape(len(objects), -1, 3), axis=1)

    def _crops(self, objects: Detections) -> torch.Tensor:
        """Each object's embedding (N, D) from its own crop."""
        model, size = self.passes.model, np.array(self.photo.photo.size)
        assert model.clip_image is not None
        crops = [
            self._cut(box[:2], CROP_MARGIN * (box[2:] * size).max() / size, CROP_SIDE)
            for box in objects.boxes
        ]
        rgb = torch.from_numpy(np.stack(crops)).to(model.device).permute(0, 3, 1, 2)
        features = model.clip_image.embed_patches(normalized(rgb))
        return F.normalize(features[:, model.text.width :, 0, 0].float())

    def _cut(self, centre: np.ndarray, extent: np.ndarray, side: int) -> np.ndarray:
        photo, centre = self.photo.photo, centre.clip(0, 1)
        corners = np.clip([centre - extent / 2, centre + extent / 2], 0, 1) * photo.size
        left, top, right, bottom = corners.ravel().tolist()
        box = left, top, right, bottom
        return np.asarray(photo.resize((side, side), Image.Resampling.BICUBIC, box))
