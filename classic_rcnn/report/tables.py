"""CSV files, in which users' names stay text."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from classic_rcnn.files import write_file

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """None is an empty cell. Text that a spreadsheet would run as a formula gets a quote before it."""
    table = io.StringIO()
    csv.writer(table).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in row]
        for row in rows
    )
    write_file(path, table.getvalue().encode(errors="replace"))
