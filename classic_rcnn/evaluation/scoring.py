"""Scoring a results file against a data set, on the images that the file is about."""

import csv
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from classic_rcnn.data.collection import Collection
from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.names import fold, positions
from classic_rcnn.data.records import listed
from classic_rcnn.data.splits import evaluation_split
from classic_rcnn.detections import MinScore
from classic_rcnn.errors import RcnnError
from classic_rcnn.evaluation.image_names import match_names
from classic_rcnn.evaluation.metrics import compute_metrics
from classic_rcnn.evaluation.results import Entry, as_text, read_entries, to_detections
from classic_rcnn.progress import say
from classic_rcnn.units import image_count


class _Splits(msgspec.Struct):
    test_split: str
    test: list[str]


def score_results(path: Path, collection: Collection, split: str | None, min_score: MinScore) -> dict[str, Any]:
    """The figures of ``metrics.json`` for any tool's results. Its notes say which images were left out."""
    entries = read_entries(path)
    searched = _searched_images(path, entries)
    split_name, data = evaluation_split(collection, split)
    written = list(dict.fromkeys([*(searched or []), *(e.file_name for e in entries if e.file_name is not None)]))
    try:  # among all the images, so that train/1.jpg is never taken for test/1.jpg
        meant = match_names(written, collection.dataset().samples, {sample.name for sample in data})
    except RcnnError as error:
        raise RcnnError(f"{path}: {error}; name the images by more of their paths") from None

    notes = []
    if searched is not None:
        if split is None and not _only(data, meant):
            split_name, data = max(collection.splits.items(), key=lambda item: len(_only(item[1], meant)))
        whole, data = data, _only(data, meant)
        if not data:
            raise RcnnError(
                f"{path}: none of its images ({listed(written)}) is in split {split_name!r}. "
                "Images are compared by name and, where both files are at hand, by content"
            )
        if len(data) < len(whole):
            notes.append(f"The file covers {len(data):,} of the split's {len(whole):,} images; only those are scored.")
        scored = {sample.name for sample in data}
        if others := [name for name in written if meant.get(name) not in scored]:
            notes.append(f"Left out, having no labels in this split: {image_count(len(others))} ({listed(others)}).")
        entries = [e for e in entries if e.file_name is None or meant.get(e.file_name) in scored]
        # A model may know classes that the data lacks. What it finds of them is false.
        known = positions(data.classes)
        named = {fold(name): name for name in dict.fromkeys(e.category_name for e in entries) if name}
        data = data.with_classes([*data.classes, *(name for key, name in named.items() if key not in known)])
    for entry in entries:
        if entry.file_name in meant:
            entry.file_name = as_text(meant[entry.file_name])

    found = to_detections(path, entries, data)
    silent = sum(sample.has_objects and not len(own) for sample, own in zip(data, found, strict=True))
    if searched is None and silent:
        notes.append(
            f"The file has no entry for {silent:,} of the images with objects, so those objects count as missed. "
            "If the detector never saw these images, the figures are too low."
        )
    say(f"Evaluating on {split_name} ({image_count(len(data))}).")
    return compute_metrics(data, found, min_score, notes)


def _only(data: Dataset, meant: Mapping[str, str]) -> Dataset:
    names = set(meant.values())
    return data.subset(index for index, sample in enumerate(data) if sample.name in names)


def _searched_images(path: Path, entries: list[Entry]) -> list[str] | None:
    """The images that the detector was run on, or None if that is not known.

    A file of ours that is empty, or that an older release wrote, does not list them. The files beside it do.
    """
    if lists := [entry.all_images for entry in entries if entry.all_images is not None]:
        return [name for names in lists for name in names]
    if path.name != "detections.json":
        return None
    splits, counts = path.with_name("splits.json"), path.with_name("counts.csv")
    try:
        if splits.is_file():
            return msgspec.json.decode(splits.read_bytes(), type=_Splits).test
        header, *rows = csv.reader(counts.read_text(encoding="utf-8-sig").splitlines(keepends=True))
    except (OSError, ValueError, csv.Error):  # there is no such file, or it is another program's
        return None
    return _name_from_counts(path, entries, header, rows) if header[:1] == ["image"] else None


def _name_from_counts(path: Path, entries: list[Entry], header: list[str], rows: list[list[str]]) -> list[str]:
    """Fill in the names of ``detect``'s entries, whose ids are the rows and columns of ``counts.csv``."""
    header, *rows = ([cell.removeprefix("'") for cell in row] for row in (header, *rows) if row)
    for (row, column), count in Counter((entry.image_id, entry.category_id) for entry in entries).items():
        cells = rows[row - 1] if isinstance(row, int) and 0 < row <= len(rows) else []
        if cells[column : column + 1] != [str(count)] or not 0 < column < len(header):
            raise RcnnError(f"{path}: its ids do not fit the counts.csv beside it; run detect again")
    for entry in entries:
        entry.file_name = entry.file_name or rows[int(entry.image_id) - 1][0]
        entry.category_name = entry.category_name or header[entry.category_id]
    return [row[0] for row in rows]
