"""Finds every file of labels in a user's folder, and sees that each photo has just one."""

import json
import re
import struct
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree import ElementTree

from modeling_quanet.prompts_quanet import category_of

from . import documents, markup, viewers
from .coco import coco
from .names import PhotoIndex, parts_of, split_of
from .rows import Labelled
from .sheets import MissingPhotosError, Sheet, placed, split_in
from .tables import read_table, table_in
from .yolo import read_yolo, yolo_settings

TABLES, DOCUMENTS = (".csv", ".tsv"), (".json", ".pnt")
SUFFIXES = (*TABLES, *DOCUMENTS, ".xml", ".roi", ".zip", ".jsonl", ".ndjson")
LAYOUTS = (
    "a CSV with image, label, x, y or with image, label, count; COCO, YOLO or Pascal VOC; the "
    "files of CVAT, Label Studio, LabelMe, DotDotGoose, ImageJ or napari; SPLIT/metadata.jsonl; "
    "or a published benchmark's own"
)


def labels_in(folder: Path, split: str) -> list[Labelled]:
    index = PhotoIndex(folder)
    found: list[Labelled] = []
    unknown, lacking = [], []
    if settings := yolo_settings(index):
        found += read_yolo(settings, index)
    for path in index.others:
        if path.suffix.lower() in SUFFIXES and path.name[0] != "~":
            try:
                if (labels := read_file(path, index)) is None:
                    unknown.append(path)
                found += labels or ()
            except MissingPhotosError as error:  # a data set often lacks those of some split
                lacking += error.lacking
                found += error.found
            except ValueError:
                if path.suffix.lower() != ".json" or split_of(path, folder) == split:
                    raise
    if lacking := [each for each in lacking if not found or split_in(*each, folder) == split]:
        raise MissingPhotosError(folder, lacking)
    if not settings:
        stems = {photo.stem for photo in index.photos}
        unknown += [path for path in index.others if path.suffix == ".txt" and path.stem in stems]
    if refused := [path for path in unknown if not found or concerns(path, index)]:
        raise ValueError(
            f"{refused[0]} is in no layout that subitize reads. Move it out of {folder}, or "
            f"export its labels as one of these: {LAYOUTS}."
        )
    if not found and not any(path.suffix == ".json" for path in index.others):
        raise ValueError(f"{folder} has no labels in a known layout: {LAYOUTS}.")
    chosen = one_for_each_photo(found)
    if (
        split == "train"
        and not settings
        and (left := [p for p in index.photos if str(p) not in chosen])
    ):
        print(
            f"Leaving out {len(left)} photos that no file of labels lists, such as {left[0].name}. "
            "For a photo with no objects, add a row with only its name.",
            file=sys.stderr,
        )
    return [each for each in chosen.values() if each.split == split]


def read_file(path: Path, index: PhotoIndex) -> list[Labelled] | None:
    """The labels in a file, or None if it has no known layout."""
    if path.suffix.lower() in TABLES and not viewers.is_napari(path):
        return list(read_table(table, index)) if (table := table_in(path)) else None
    try:
        sheets = sheets_in(path)
        is_project = path.suffix.lower() == ".pnt"
        return None if sheets is None else placed(path, sheets, index, yields=is_project)
    except MissingPhotosError:
        raise
    except KeyError as error:
        raise ValueError(f"{path}: {error} is missing.") from error
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not valid JSON: {error}.") from error
    except (ValueError, TypeError, AttributeError, OSError, SyntaxError, struct.error) as error:
        raise ValueError(f"{path}: {str(error).rstrip('.')}.") from error


def sheets_in(path: Path) -> Iterator[Sheet] | None:
    match path.suffix.lower():
        case ".csv":
            return viewers.napari(path)
        case ".roi" | ".zip":
            return viewers.imagej(path) if viewers.holds_rois(path) else iter(())
        case ".xml":
            root = ElementTree.fromstring(path.read_bytes())
            return markup.READERS[root.tag](root) if root.tag in markup.READERS else None
        case ".json" | ".pnt":
            match document := json.loads(path.read_bytes()):
                case {"images": _, "annotations": _, "categories": _}:
                    return coco(document)
                case {"classes": _, "points": _}:
                    return documents.dotdotgoose(document)
                case {"shapes": _, "imagePath": _}:
                    return documents.labelme(document)
                case [{"data": dict()}, *_]:
                    return documents.label_studio(document)
    return None


def concerns(path: Path, index: PhotoIndex) -> bool:
    """Whether a file is named after one of the photos, or names one."""
    stems = {Path(name).stem for name in index.by_name}
    text = parts_of(path.read_bytes().decode(errors="ignore"))
    words = {word for part in text for word in re.findall(r"[^\"',;<>\t\r\n]+\.\w{3,4}", part)}
    uploads = {word.partition("-")[2] for word in words}  # Label Studio puts a hash before a name
    return parts_of(path.stem)[0] in stems or not index.by_name.keys().isdisjoint(words | uploads)


def one_for_each_photo(found: Iterable[Labelled]) -> dict[str, Labelled]:
    by_photo: dict[str, list[Labelled]] = defaultdict(list)
    for each in found:
        by_photo[str(each.row["image"]["path"])].append(each)
    chosen = {}
    for photo, sources in by_photo.items():
        best, *rest = sorted(sources, key=lambda each: (each.yields, not has_places(each)))
        for other in rest:
            if not other.yields or counts_of(other) != counts_of(best):
                raise ValueError(
                    f"{best.file} and {other.file} both label {Path(photo).name}. Keep the one "
                    "that you corrected, and move the other out of the folder."
                )
        chosen[photo] = best
    return chosen


def has_places(labelled: Labelled) -> bool:
    return any(each["points"] for each in labelled.row["objects"])


def counts_of(labelled: Labelled) -> dict[str, int]:
    objects = labelled.row["objects"]
    return {category_of(each["label"]): each["count"] for each in objects if each["count"]}
