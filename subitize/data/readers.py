"""Readers that turn a folder or a Hub id into a `datasets.Dataset` in the one schema."""

import json
import math
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from datasets import Dataset, Image, get_dataset_split_names, load_dataset
from scipy.io import loadmat

from .schema import FEATURES

Row = dict[str, Any]

SPLITS = ("train", "validation", "test")
FSC147_ANNOTATIONS = "annotation_FSC147_384.json"
# ShanghaiTech has no validation split, so these of its training images stand in for one.
SHANGHAITECH_HELD_OUT = {"a": range(101, 131), "b": range(36, 51)}


class MissingSplitError(ValueError):
    """The data set is there, but has no photos in the split that was asked for."""


def read(data: str, split: str) -> Dataset:
    """Read one split of a folder in a known layout, or of a Hub data set in the schema."""
    split = "validation" if split == "val" else split
    if split not in SPLITS:
        raise ValueError(f'The split is train, validation or test, not "{split}".')
    folder = Path(data).resolve()
    if not folder.exists():
        if data.count("/") != 1 or data.startswith((".", "/", "~")):
            raise FileNotFoundError(f"{data} is neither a folder nor a Hub id like owner/name.")
        return read_hub(data, split)
    if (folder / FSC147_ANNOTATIONS).exists():
        rows = read_fsc147(folder, split)
    elif any(folder.glob("*/metadata.jsonl")):
        rows = read_imagefolder(folder, split)
    elif parts := [path.parent for path in sorted(folder.glob("*/train_data"))]:
        rows = (row for part in parts for row in read_shanghaitech(part, split))
    elif (folder / "train_data").exists():
        rows = read_shanghaitech(folder, split)
    else:
        raise ValueError(
            f"{data} is not in a known layout: expected {FSC147_ANNOTATIONS} (FSC-147), "
            "SPLIT/metadata.jsonl (imagefolder) or train_data/ (ShanghaiTech)."
        )
    if not (table := list(rows)):
        raise MissingSplitError(f"{data} has no photos in its {split} split.")
    return Dataset.from_list(table, features=FEATURES)


def read_hub(name: str, split: str) -> Dataset:
    if split not in get_dataset_split_names(name):
        raise MissingSplitError(f"{name} has no {split} split.")
    dataset = load_dataset(name, split=split)
    if missing := {"image", "objects"} - set(dataset.column_names):
        raise ValueError(f"{name} lacks the column {' and '.join(sorted(missing))}.")
    return dataset.cast_column("image", Image(decode=False)).map(
        lambda row, index: {"image": row["image"], **checked(row, name, f"{name}, row {index}")},
        with_indices=True,
        remove_columns=dataset.column_names,
        features=FEATURES,
    )


def read_fsc147(folder: Path, split: str) -> Iterator[Row]:
    annotations = json.loads((folder / FSC147_ANNOTATIONS).read_bytes())
    splits = json.loads((folder / "Train_Test_Val_FSC_147.json").read_bytes())
    lines = (folder / "ImageClasses_FSC147.txt").read_text("utf-8-sig").splitlines()
    labels = dict(line.split(maxsplit=1) for line in lines if line.strip())
    for name in splits.get("val" if split == "validation" else split, []):
        if name not in annotations or name not in labels:
            raise ValueError(
                f"{folder}: {name} is in the {split} split but has no points or class."
            )
        corners = annotations[name].get("box_examples_coordinates", [])
        objects = {
            "label": labels[name],
            "points": annotations[name]["points"],
            "boxes": [[*min(box), *max(box)] for box in corners],
        }
        yield photo_row(folder / "images_384_VarV2" / name, {"objects": [objects]}, "fsc147", name)


def read_imagefolder(folder: Path, split: str) -> Iterator[Row]:
    for name in ("validation", "val") if split == "validation" else (split,):
        metadata = folder / name / "metadata.jsonl"
        lines = metadata.read_text("utf-8-sig").split("\n") if metadata.exists() else []
        for number, line in enumerate(lines, start=1):
            if not line.strip():
                continue
            where = f"{metadata}, line {number}"
            try:
                entry = json.loads(line)
                photo = metadata.parent / entry["file_name"]
            except (ValueError, KeyError, TypeError) as error:
                raise ValueError(f'{where}: expected a JSON object with a "file_name".') from error
            yield photo_row(photo, entry, folder.name, where)


def read_shanghaitech(part: Path, split: str) -> Iterator[Row]:
    letter = "b" if "part_b" in part.name.lower() else "a"
    folder = part / ("test_data" if split == "test" else "train_data")
    labels = {int(path.stem.split("_")[-1]): path for path in folder.glob("ground?truth/GT_*.mat")}
    for number, path in sorted(labels.items()):
        if split == "test" or (number in SHANGHAITECH_HELD_OUT[letter]) == (split == "validation"):
            points = loadmat(path)["image_info"][0, 0][0, 0][0].tolist()
            entry = {"objects": [{"label": "people", "points": points}]}
            photo = folder / "images" / f"IMG_{number}.jpg"
            yield photo_row(photo, entry, f"shanghaitech_{letter}", str(path))


def photo_row(photo: Path, entry: Row, source: str, where: str) -> Row:
    if not photo.is_file():
        raise FileNotFoundError(f"{where}: the photo {photo} does not exist.")
    return {"image": {"path": str(photo), "bytes": None}, **checked(entry, source, where)}


def checked(entry: Row, source: str, where: str) -> Row:
    """The schema's label columns, with what can be derived filled in."""
    try:
        objects = [checked_objects(objects) for objects in entry["objects"]]
        uncounted = [checked_label(label) for label in entry.get("uncounted") or []]
        if len({each["label"] for each in objects}) < len(objects):
            raise ValueError("a label is listed twice")
    except KeyError as error:
        raise ValueError(f"{where}: {error} is missing.") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"{where}: {error}.") from error
    return {
        "source": entry.get("source") or source,
        "objects": objects,
        "uncounted": uncounted,
    }


def checked_objects(objects: Row) -> Row:
    label, count = checked_label(objects["label"]), objects.get("count")
    if all(objects.get(name) is None for name in ("count", "points", "boxes")):
        raise ValueError(f'"{label}" has no count, points or boxes')
    boxes = [[float(value) for value in box] for box in objects.get("boxes") or []]
    points = [[float(value) for value in point] for point in objects.get("points") or []]
    if any(not finite(box, 4) or box[0] > box[2] or box[1] > box[3] for box in boxes):
        raise ValueError(f'a box of "{label}" is not x1, y1, x2, y2')
    if any(not finite(point, 2) for point in points):
        raise ValueError(f'a point of "{label}" is not x, y')
    if not points and count in (None, len(boxes)):
        points = [[(x1 + x2) / 2, (y1 + y2) / 2] for x1, y1, x2, y2 in boxes]
    count = len(points) if count is None else count
    if not isinstance(count, int | float) or count < 0 or count % 1:
        raise ValueError(f'"{label}" needs a whole count of 0 or more, not {count!r}')
    if points and count != len(points):
        raise ValueError(f'"{label}" has a count of {count} but {len(points)} points')
    return {"label": label, "count": int(count), "points": points, "boxes": boxes}


def checked_label(label: object) -> str:
    """One spelling for a label, or "Egg" would be asked as absent from a photo of "egg"."""
    if not isinstance(label, str) or not label.strip():
        raise ValueError(f"a label must be text, not {label!r}")
    return " ".join(unicodedata.normalize("NFKC", label).lower().split())


def finite(values: list[float], length: int) -> bool:
    return len(values) == length and all(map(math.isfinite, values))
