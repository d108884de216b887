"""CSV files, in which users' names stay text."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from classic_rcnn.files import atomic_path

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """None is an empty cell. Text that a spreadsheet would run as a formula gets a quote before it."""
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file).writerows(
            [f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in row]
            for row in rows
        )


def write_records(path: Path, records: Sequence[Mapping[str, object]]) -> None:
    """A column for each key of any record."""
    header = list(dict.fromkeys(key for record in records for key in record))
    write_csv(path, [header, *([record.get(key) for key in header] for record in records)])


def accuracy_cells(metrics: Mapping[str, Any]) -> dict[str, float | None]:
    """The main figures of ``metrics.json``; empty cells for a run that has none."""
    figures = (("voc07", "mAP"), ("voc12", "mAP"), ("coco", "AP"), ("coco", "AP50"), ("coco", "AP75"))
    return {f"{group}_{name}": metrics[group][name] if metrics else None for group, name in figures}


def class_cells(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {f"AP_{name}": ap for name, ap in metrics["voc07"]["per_class"].items()} if metrics else {}
