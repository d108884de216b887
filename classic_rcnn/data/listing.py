"""The files under a folder, without the ones that this package wrote there."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from classic_rcnn.errors import RcnnError
from classic_rcnn.files import OUTPUT_MARK
from classic_rcnn.progress import say

_EXPORTS = ("coco-labels", "voc-labels", "yolo-labels")
_WRITTEN_BY_DETECT = {"drawn", "counts.csv", "detections.json", *_EXPORTS}


class Listing(NamedTuple):
    """What a search of a folder found."""

    files: list[Path]
    exports: list[Path]  #: the folders of a model's guesses that it passed by


def list_folder(folder: Path) -> Listing:
    """Search a folder all the way down, in sorted order. Links are followed, but not in circles.

    Exported labels count as guesses while they lie where ``detect`` put them. They carry no mark of their own,
    so moving or renaming their folder is all it takes to make them data.
    """
    exports: list[Path] = []

    def walk(current: Path, above: frozenset[Path]) -> Iterator[Path]:
        real = current.resolve()
        if real in above:
            return
        if not os.access(current, os.R_OK):
            say(f"{current}: passed over, since this folder may not be read.")
            return
        with os.scandir(current) as listing:
            entries = {entry.name: entry for entry in listing}
        marked = OUTPUT_MARK in entries
        has_drawings = "drawn" in entries and os.path.exists(current / "drawn" / OUTPUT_MARK)  # noqa: PTH110
        is_output = marked or has_drawings or entries.keys() >= {"counts.csv", "detections.json"}
        if is_output:
            exports.extend(current / name for name in _EXPORTS if name in entries)
        if marked and above and not has_drawings:  # a run; what a user adds to detect's folder stays visible
            return
        for name in sorted(entries):
            if name.startswith(".") or name == "__MACOSX" or (is_output and name in _WRITTEN_BY_DETECT):
                continue
            if entries[name].is_dir():
                yield from walk(current / name, above | {real})
            elif entries[name].is_file() or entries[name].is_symlink():
                yield current / name  # A broken link is named later. A pipe is left out, since it would never end.

    if not folder.is_dir():
        raise RcnnError(f"{folder}: no such folder")
    return Listing(list(walk(folder, frozenset())), exports)


def find_files(folder: Path) -> list[Path]:
    """Every file under ``folder`` but hidden ones and our own output, sorted."""
    return list_folder(folder).files
