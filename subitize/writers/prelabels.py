"""Objects as labels that other tools import, to be corrected there."""

import json
import os
import shutil
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote
from xml.etree import ElementTree

import yaml

from subitize.counting.pages import file_and_page, file_and_time
from subitize.data.folders import is_clip
from subitize.data.spreadsheets import as_utf8

from .base import Writer, objects_of, replace_whole

if TYPE_CHECKING:
    from subitize.counting.result import CountResult


@dataclass
class Marked:
    path: Path
    size: tuple[int, int]
    objects: dict[str, list[list[float]]] = field(default_factory=dict)  # as `objects_of` gives

    def stored_points(self, label: str) -> list[list[float]]:
        """For a tool that ignores a photo's EXIF orientation."""
        from subitize.counting.photo import viewing_turn  # it would slow `subitize --help`
        from subitize.data.turns import as_stored

        if not (points := [each[:2] for each in self.objects[label]]):
            return []
        return as_stored(points, self.size, viewing_turn(self.path)).round(1).tolist()


class LabelWriter(Writer, ABC):
    """It writes on closing, and names photos from the folder that they share."""

    tool: str
    takes_pages = False

    def _open(self) -> None:
        if self.resumed:  # a person may have corrected it since
            raise FileExistsError(f"{self.path} cannot be continued. Choose another name.")
        self.photos: dict[str, Marked] = {}
        self.folders: set[Path] = set()
        self.stems: dict[Path, str] = {}

    def check(self, name: str) -> None:
        self.folders.add(Path(name).absolute().parent)
        if is_clip(file_and_time(name)[0]) or (file_and_page(name)[1] and not self.takes_pages):
            raise ValueError(
                f"Labels for {self.tool} need a file for each photo, and {name} is not."
            )

    def _write(self, name: str, result: CountResult) -> None:
        self.check(name)
        photo = self.photos.setdefault(name, Marked(Path(name).absolute(), result.image.size))
        photo.objects[as_utf8(result.prompt)] = objects_of(result)

    def close(self) -> None:
        if photos := list(self.photos.values()):
            root = os.path.commonpath([each.path.parent for each in photos])
            labels = list(dict.fromkeys(label for each in photos for label in each.objects))
            self.write({each.path.relative_to(root).as_posix(): each for each in photos}, labels)

    @abstractmethod
    def write(self, photos: dict[str, Marked], labels: list[str]) -> None: ...


class CvatWriter(LabelWriter):
    tool = "CVAT"

    def write(self, photos: dict[str, Marked], labels: list[str]) -> None:
        add, root = ElementTree.SubElement, ElementTree.Element("annotations")
        add(root, "version").text = "1.1"
        listed = add(add(add(root, "meta"), "task"), "labels")
        for label in labels:
            add(add(listed, "label"), "name").text = label
        for number, (name, photo) in enumerate(photos.items()):
            width, height = map(str, photo.size)
            image = add(root, "image", id=str(number), name=name, width=width, height=height)
            for label, objects in photo.objects.items():
                for each in objects:
                    box = dict(zip(("xtl", "ytl", "xbr", "ybr"), map(str, each[2:6]), strict=True))
                    add(image, "box", box, label=label, occluded="0", source="auto", z_order="0")
        ElementTree.indent(root)
        text = ElementTree.tostring(root, "unicode")
        replace_whole(self.path, ['<?xml version="1.0" encoding="utf-8"?>\n', text, "\n"])


class LabelStudioWriter(LabelWriter):
    """Predictions for the template "Object Detection with Bounding Boxes", on local files."""

    tool = "Label Studio"

    def write(self, photos: dict[str, Marked], labels: list[str]) -> None:
        tasks = [
            {
                "data": {"image": f"/data/local-files/?d={quote(os.fsencode(name))}"},
                "predictions": [{"model_version": "subitize", "result": self.regions(photo)}],
            }
            for name, photo in photos.items()
        ]
        replace_whole(self.path, [json.dumps(tasks), "\n"])

    @staticmethod
    def regions(photo: Marked) -> list[dict[str, object]]:
        (width, height), regions = photo.size, list[dict[str, object]]()
        shared = {"from_name": "label", "to_name": "image", "type": "rectanglelabels"}
        sizes = {"original_width": width, "original_height": height, "image_rotation": 0}
        for label, objects in photo.objects.items():
            for _, _, left, top, right, bottom, score in objects:
                value = {
                    "x": 100 * left / width,
                    "y": 100 * top / height,
                    "width": 100 * (right - left) / width,
                    "height": 100 * (bottom - top) / height,
                    "rotation": 0,
                    "rectanglelabels": [label],
                }
                regions.append(
                    {"id": f"s{len(regions)}", **shared, **sizes, "value": value, "score": score}
                )
        return regions


class DotDotGooseWriter(LabelWriter):
    """A project, which DotDotGoose opens from the photos' own folder."""

    tool = "DotDotGoose"
    COLOURS = (255, 61, 154), (34, 211, 238), (250, 204, 21), (74, 222, 128), (251, 146, 60)

    def check(self, name: str) -> None:
        super().check(name)
        if len(self.folders) > 1:
            raise ValueError(
                "A DotDotGoose project holds the photos of one folder, with no subfolders."
            )

    def write(self, photos: dict[str, Marked], labels: list[str]) -> None:
        points = {
            name: {k: [{"x": x, "y": y} for x, y in photo.stored_points(k)] for k in photo.objects}
            for name, photo in photos.items()
        }
        project = {
            "classes": labels,
            "points": points,
            "colors": dict(zip(labels, cycle(self.COLOURS))),
            "metadata": {"survey_id": "", "coordinates": {}},
            "custom_fields": {"fields": [], "data": {}},
        }
        replace_whole(self.path, [json.dumps(project), "\n"])


class FolderWriter(LabelWriter):
    """Its folder must be new or empty, since it may hold a person's corrections."""

    is_folder = True

    def __init__(
        self, path: str | os.PathLike[str], overwrite: bool = False, resume: bool = False
    ) -> None:
        if Path(path).exists() and any(Path(path).iterdir()):
            raise FileExistsError(f"{path} is not empty. Choose a new folder for {self.tool}.")
        super().__init__(path, overwrite=True)

    def place(self, *parts: str) -> Path:
        (path := self.path.joinpath(*parts)).parent.mkdir(parents=True, exist_ok=True)
        return path


class YoloWriter(FolderWriter):
    """A data set as Ultralytics lays it out, with copies of the photos."""

    tool = "YOLO"

    def check(self, name: str) -> None:
        super().check(name)
        if (other := self.stems.setdefault(Path(name).with_suffix(""), name)) != name:
            raise ValueError(f"{name} and {other} would share one YOLO label file. Rename one.")

    def write(self, photos: dict[str, Marked], labels: list[str]) -> None:
        for name, photo in photos.items():
            shutil.copyfile(photo.path, self.place("images", "train", name))
            lines = []
            for label, objects in photo.objects.items():
                for x, y, left, top, right, bottom, _ in objects:
                    shares = zip((x, y, right - left, bottom - top), photo.size * 2, strict=True)
                    lines.append(
                        f"{labels.index(label)} {' '.join(f'{a / b:.6f}' for a, b in shares)}\n"
                    )
            replace_whole(self.place("labels", "train", name).with_suffix(".txt"), lines)
        settings = {"train": "images/train", "names": dict(enumerate(labels))}
        replace_whole(self.place("data.yaml"), [yaml.safe_dump(settings, allow_unicode=True)])


class ImageJWriter(FolderWriter):
    """A set of ROIs for each photo, with a multi-point for each name."""

    tool = "ImageJ"
    takes_pages = True

    def write(self, photos: dict[str, Marked], labels: list[str]) -> None:
        from roifile import ROI_TYPE, ImagejRoi, roiwrite  # it would slow `subitize --help`

        sets: dict[str, list[ImagejRoi]] = {}
        for name, photo in photos.items():
            file, page = file_and_page(name)
            rois = sets.setdefault(file, [])
            for label in (label for label, objects in photo.objects.items() if objects):
                roi = ImagejRoi.frompoints(
                    photo.stored_points(label), name=label, position=page and page - 1
                )
                roi.roitype, roi.properties = ROI_TYPE.POINT, {"label": " ".join(label.split())}
                rois.append(roi)
        for file, rois in sets.items():
            names = [f"{number}-{quote(roi.name, ' ')}" for number, roi in enumerate(rois, 1)]
            roiwrite(self.place(f"{file}.zip"), rois, name=names, mode="w")
