"""Turns a folder or a Hub id into a `datasets.Dataset` in the one schema."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from datasets import Dataset, Image, get_dataset_split_names, load_dataset
from scipy.io.matlab import MatReadError

from . import published
from .exports import coco_files, read_coco, read_yolo, yolo_names
from .folders import is_hub_id, photos_in
from .names import SPLIT_WORDS
from .rows import Row, checked, photo_row
from .schema import FEATURES
from .tables import read_table

SPLITS = ("train", "validation", "test")


class MissingSplitError(ValueError):
    """The data set is there, but has no photos in the split that was asked for."""


def read(data: str, split: str) -> Dataset:
    """Read one split of a folder in a known layout, or of a Hub data set in the schema."""
    split = "validation" if split == "val" else split
    if split not in SPLITS:
        raise ValueError(f'The split is train, validation or test, not "{split}".')
    if is_hub_id(data):
        return read_hub(data, split)
    return as_dataset(labelled_rows(folder_of(data), split), data, split)


def read_unlabelled(data: str) -> Dataset:
    """The photos that may be trained on, with no label opened.

    That is a benchmark's training split, or a folder's photos less those in a subfolder that is
    named for validation or test.
    """
    if is_hub_id(data):
        photos = load_dataset(data, split="train").select_columns("image")
        blank = {"source": data, "objects": [], "uncounted": []}
        return photos.cast_column("image", Image(decode=False)).map(
            lambda _: blank, features=FEATURES
        )
    folder = folder_of(data)
    if (entries := published.entries(folder, "train")) is not None:
        paths = [entry.photo for entry in entries]
    else:
        paths = [
            photo
            for photo in photos_in(folder)
            if SPLIT_WORDS.keys().isdisjoint(map(str.lower, photo.relative_to(folder).parts))
        ]
    return as_dataset(
        (photo_row(p, {"objects": []}, folder.name, data) for p in paths), data, "train"
    )


def folder_of(data: str) -> Path:
    if not Path(data).is_dir():
        raise FileNotFoundError(f"{data} is neither a folder nor a Hub id like owner/name.")
    return Path(data).resolve()


def as_dataset(rows: Iterable[Row], data: str, split: str) -> Dataset:
    if not (table := list(rows)):
        raise MissingSplitError(f"{data} has no photos in its {split} split.")
    return Dataset.from_list(table, features=FEATURES)


def labelled_rows(folder: Path, split: str) -> Iterable[Row]:
    if (entries := published.entries(folder, split)) is not None:
        return map(published_row, entries)
    if any(folder.glob("*/metadata.jsonl")):
        return read_imagefolder(folder, split)
    tables = [p for p in sorted(folder.glob("[!.~]*")) if p.suffix.lower() in (".csv", ".tsv")]
    points = [path for path in tables if path.stem.lower() == "points"]
    if not points and (names := yolo_names(folder)):
        return read_yolo(folder, names, split)
    if not points and (documents := coco_files(folder)):
        return read_coco(folder, documents, split)
    if len(tables := points or tables) > 1:
        raise ValueError(
            f"{folder} holds {' and '.join(path.name for path in tables)}. Keep one of them there, "
            "or name the one with points points.csv."
        )
    if tables:
        return read_table(tables[0], folder) if split == "train" else []
    raise ValueError(
        f"{folder} has no labels in a known layout: a points.csv, a CSV of counts, a COCO JSON "
        "file, a YOLO data.yaml, SPLIT/metadata.jsonl, or a published benchmark's own."
    )


def published_row(entry: published.Entry) -> Row:
    if not entry.label_file.exists():
        raise FileNotFoundError(f"{entry.photo} has no label file {entry.label_file}.")
    try:
        objects = entry.objects(entry.label_file)
    except (KeyError, ValueError, MatReadError) as error:
        raise ValueError(f"{entry.label_file} cannot be read: {error}.") from error
    return photo_row(entry.photo, {"objects": [objects]}, entry.source, str(entry.label_file))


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
