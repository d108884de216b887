"""Reading a data set from a path, in whichever format it is."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from types import ModuleType

from classic_rcnn.data.assembly import assemble
from classic_rcnn.data.collection import Collection as Collection
from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.folder import Folder
from classic_rcnn.data.formats import coco, cvat, labelme, table, voc, yolo
from classic_rcnn.data.records import Annotations, listed
from classic_rcnn.errors import RcnnError

#: See ``classic_rcnn.data.formats`` for what a reader offers.
READERS: dict[str, ModuleType] = {
    "voc": voc,
    "coco": coco,
    "yolo": yolo,
    "csv": table,
    "labelme": labelme,
    "cvat": cvat,
}


def load_dataset(
    path: str | PathLike[str],
    split: str | None = None,
    *,
    format: str | None = None,
    images: str | PathLike[str] | None = None,
    need_images: bool = True,
) -> Dataset:
    """Read one split of a data set, or with ``split=None`` every image once. See :func:`read_collection`."""
    return read_collection(path, format=format, images=images, need_images=need_images).dataset(split)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Reading makes millions of objects and no cycles; looking for them would take a quarter of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def read_collection(
    path: str | PathLike[str],
    *,
    format: str | None = None,
    images: str | PathLike[str] | None = None,
    need_images: bool = True,
) -> Collection:
    """Read every split in a folder or an annotation file. Of the images, only the headers are read.

    ``format`` is a key of ``READERS``, found from the files by default. ``images`` is the folder of images,
    where they are not with the labels. With ``need_images=False``, labels with no image are kept.
    """
    folder = Folder(Path(path).expanduser(), Path(images).expanduser() if images else None)
    if format is not None and format.lower() not in READERS:
        raise RcnnError(f"unknown format {format!r}; the formats are: {', '.join(READERS)}")
    formats = [format.lower()] if format else list(READERS)
    files = _label_files(folder, formats)
    readings: dict[str, Annotations] = {}
    for name in files:
        try:
            readings[name] = READERS[name].read(files[name], folder)
        except RcnnError as error:
            if len(files) == 1:
                raise
            raise RcnnError(f"{error} (the folder holds {' and '.join(files)} labels; --format picks one)") from None
    if not any(found.records for found in readings.values()):
        suffixes = [suffix for name in formats for suffix in READERS[name].SUFFIXES]
        seen = [folder.name_of(file) for file in ([folder.file] if folder.file else folder.with_suffix(*suffixes))]
        raise RcnnError(
            f"{path}: found no labelled images in any of these formats: {', '.join(formats)}"
            + (f". These files are empty or hold something else: {listed(seen)}" if seen else "")
        )

    def merit(name: str) -> tuple[int, int]:
        records = readings[name].records
        return min(len({split for record in records for split in record.splits}), 2), len(records)

    winner = max(readings, key=merit)
    if len(readings) > 1:
        runner_up = max(readings.keys() - {winner}, key=merit)
        reason = "defines splits" if merit(winner)[0] > merit(runner_up)[0] else "labels no fewer images"
        readings[winner].notes.append(
            f"Found {' and '.join(readings)} labels; read {winner}, which {reason}. --format picks another."
        )
    return assemble(winner, readings[winner], folder, need_images)


def _label_files(folder: Folder, formats: list[str]) -> dict[str, list[Path]]:
    """The files of each format that has any."""
    if not folder.file:
        files = {name: own for name in formats if (own := READERS[name].find(folder))}
        # With nothing recognised, a table is most likely meant as labels: its reader says what is wrong.
        tables = folder.with_suffix(*table.SUFFIXES) if "csv" in formats else []
        return files or ({"csv": tables} if tables else {})
    if len(formats) == 1:
        return {formats[0]: [folder.file]}
    fitting = [name for name in formats if folder.file.suffix.lower() in READERS[name].SUFFIXES]
    if not fitting:
        raise RcnnError(f"{folder.file}: not an annotation file; give a folder, or a JSON, YAML, CSV or XML file")
    recognised = [name for name in fitting if READERS[name].recognises(folder.file)]
    return {(recognised or fitting)[0]: [folder.file]}
