"""Turns a folder or a Hub id into a `datasets.Dataset` in the one schema."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from datasets import Dataset, Image, get_dataset_split_names, load_dataset
from scipy.io.matlab import MatReadError

from . import published
from .folders import is_hub_id, photos_in
from .labels import labels_in
from .names import SPLIT_WORDS, text_of
from .rows import Labelled, checked, photo_row
from .schema import FEATURES, Row

SPLITS = ("train", "validation", "test")
NAMED_FILES = 4


class MissingSplitError(ValueError):
    """The data set is there, but has no photos in the split that was asked for."""


def read(data: str, split: str, announce: bool = False) -> Dataset:
    """Read one split of a folder in a known layout, or of a Hub data set in the schema.

    With `announce`, say on standard error what was read.
    """
    split = "validation" if split == "val" else split
    if split not in SPLITS:
        raise ValueError(f'The split is train, validation or test, not "{split}".')
    if is_hub_id(data):
        dataset, files = read_hub(data, split), []
    else:
        labelled = list(labelled_rows(folder := folder_of(data), split))
        dataset = as_dataset((each.row for each in labelled), data, split)
        files = [str(each.file.relative_to(folder)) for each in labelled if each.file.exists()]
    if announce:
        print(summary(dataset, f"{data}, {split}", list(dict.fromkeys(files))), file=sys.stderr)
    return dataset


def summary(dataset: Dataset, title: str, files: list[str]) -> str:
    """The files of labels, and the objects and photos of each label."""
    objects: Counter[str] = Counter()
    photos: Counter[str] = Counter()
    for each in (each for kinds in dataset["objects"] for each in kinds):
        objects[each["label"]] += each["count"]
        photos[each["label"]] += each["count"] > 0
    more = f" and {len(files) - NAMED_FILES:,} more files" if len(files) > NAMED_FILES else ""
    source = f", labelled in {', '.join(files[:NAMED_FILES])}{more}" if files else ""
    lines = [f"  {k}: {n:,} in {photos[k]:,} photos" for k, n in objects.most_common()]
    return "\n".join([f"{title}: {len(dataset):,} photos{source}", *lines])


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


def labelled_rows(folder: Path, split: str) -> Iterable[Labelled]:
    if (entries := published.entries(folder, split)) is not None:
        return (Labelled(published_row(each), split, each.label_file) for each in entries)
    if any(folder.glob("*/metadata.jsonl")):
        return read_imagefolder(folder, split)
    return labels_in(folder, split)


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


def read_imagefolder(folder: Path, split: str) -> Iterator[Labelled]:
    for name in ("validation", "val") if split == "validation" else (split,):
        metadata = folder / name / "metadata.jsonl"
        lines = text_of(metadata).split("\n") if metadata.exists() else []
        for number, line in enumerate(lines, start=1):
            if not line.strip():
                continue
            where = f"{metadata}, line {number}"
            try:
                entry = json.loads(line)
                photo = metadata.parent / entry["file_name"]
            except (ValueError, KeyError, TypeError) as error:
                raise ValueError(f'{where}: expected a JSON object with a "file_name".') from error
            yield Labelled(photo_row(photo, entry, folder.name, where), split, metadata)
