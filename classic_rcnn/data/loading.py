"""Reading a data set from a path, in whichever format it is."""

import gc
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from types import ModuleType

from classic_rcnn.data.assembly import assemble
from classic_rcnn.data.collection import Collection as Collection
from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.folder import Folder
from classic_rcnn.data.formats import coco, cvat, foreign, label_studio, labelme, table, voc, yolo
from classic_rcnn.data.merging import merge
from classic_rcnn.data.pairing import pair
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
    "label-studio": label_studio,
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
    folder.note_labels(path for own in files.values() for path in own)
    readings: dict[str, Annotations] = {}
    for name in files:
        try:
            found = _read(READERS[name], files[name], folder)
        except RcnnError as error:
            if len(files) == 1:
                raise
            raise RcnnError(f"{error} (the folder holds {' and '.join(files)} labels; --format picks one)") from None
        if found.records:
            readings[name] = found
    unread = _unread(folder, {path for own in files.values() for path in own})
    if not readings:
        suffixes = {".txt", *(suffix for name in formats for suffix in READERS[name].SUFFIXES)}
        seen = [folder.name_of(file) for file in ([folder.file] if folder.file else folder.with_suffix(*suffixes))]
        doubt = f"These files are empty or hold something else: {listed(seen)}; {foreign.ADVICE}."
        raise RcnnError(
            " ".join([f"{path}: found no labelled images in any of these formats: {', '.join(formats)}.", *unread])
            + (f" {doubt}" if seen and not unread else "")
        )
    used, found = merge(readings, folder)
    found.notes += unread
    return assemble(used, found, folder, need_images)


def _read(reader: ModuleType, files: list[Path], folder: Folder) -> Annotations:
    """A reader's labels, with their images. A foreign file that it mistook for its own is left for ``_unread``."""
    try:
        found: Annotations = reader.read(files, folder)
    except RcnnError:
        own = [path for path in files if not foreign.format_of(path)]
        if len(own) == len(files):
            raise
        files[:] = own
        found = reader.read(files, folder)
    pair(found, folder)
    return found


def _unread(folder: Folder, read: set[Path]) -> list[str]:
    """A sentence for each kind of file that may hold labels but was not read."""
    by_advice = defaultdict(list)
    for path in [folder.file] if folder.file else folder.with_suffix(*foreign.SUFFIXES, *foreign.ARCHIVES):
        if path.suffix.lower() in foreign.ARCHIVES:
            by_advice["An archive is not read; unpack it to use it"].append(path)
        elif path not in read and (format := foreign.format_of(path)):
            by_advice[f"These files are not read, since they hold {format}; {foreign.ADVICE}"].append(path)
    if not folder.file and folder.listing.exports:
        advice = "Labels that detect exported are not read until you correct them and move or rename their folder"
        by_advice[advice] = folder.listing.exports
    return [f"{advice}: {listed([folder.name_of(path) for path in paths])}." for advice, paths in by_advice.items()]


def _label_files(folder: Folder, formats: list[str]) -> dict[str, list[Path]]:
    """The files of each format that has any."""
    if not folder.file:
        files = {name: own for name in formats if (own := READERS[name].find(folder))}
        # With nothing recognised, a table is most likely meant as labels: its reader says what is wrong.
        if not files and "csv" in formats and not any(map(foreign.format_of, folder.with_suffix(*foreign.SUFFIXES))):
            return {"csv": tables} if (tables := folder.with_suffix(*table.SUFFIXES)) else {}
        return files
    suffix = folder.file.suffix.lower()
    fitting = [name for name in formats if suffix in READERS[name].SUFFIXES]
    if suffix in foreign.ARCHIVES or (not fitting and foreign.format_of(folder.file)):
        return {}
    if len(formats) == 1:
        return {formats[0]: [folder.file]}
    if not fitting:
        raise RcnnError(f"{folder.file}: not an annotation file; give a folder, or a JSON, YAML, CSV or XML file")
    chosen = fitting if len(fitting) == 1 else [name for name in fitting if READERS[name].recognises(folder.file)]
    return {name: [folder.file] for name in chosen[:1]}
