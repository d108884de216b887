"""Lists of images and of classes, a name a line, as editors and spreadsheets save them."""

import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from classic_rcnn.data import names
from classic_rcnn.data.folder import Folder
from classic_rcnn.data.formats import parsing
from classic_rcnn.data.pairing import fitting_images
from classic_rcnn.data.records import Annotations, Record
from classic_rcnn.errors import RcnnError

# A lone #, " or , is a name: data sets of characters have such classes.
_COMMENT = re.compile(r"#\s.*")
_NO_ENTRY = re.compile(rf'|""|{_COMMENT.pattern}|sep=.?|```\w*')


def read_split_list(path: Path, folder: Folder, found: Annotations) -> list[str]:
    """The images that a list names."""
    images = [name for name in _entries(_lines(path)).values() if name.strip(",;")]
    if not images:
        found.fault("empty split lists", folder.name_of(path))
    return images


def apply_image_lists(records: list[Record], folder: Folder, found: Annotations) -> None:
    """Give each record the splits of the Darknet lists, such as ``train.txt``, that name its image."""
    labels = {record.source for record in records}
    splits: dict[Path | None, set[str]] = defaultdict(set)
    for path in folder.with_suffix(".txt"):
        if path in labels or not (split := names.split_in([path.stem])) or folder.has_image(path.stem):
            continue
        # A list of bare names must be called just like its split, and must not be one of VOC's.
        is_plain = names.split_alias(path.stem) == split and "ImageSets" not in path.parts[-3:]
        if not is_plain and not parsing.begins_with(path, parsing.IMAGE_PATH.pattern + rb"\W*(?:[\r\n]|\Z)"):
            continue
        entries = [Record(path, line) for line in read_split_list(path, folder, found)]
        fitting = fitting_images(entries, folder, found.notes)
        for entry in entries:
            images = fitting.get(entry, [])
            if not images:
                found.fault(f"images that {path.name} lists but that are missing, left out", entry.image)
            for image in [image for image in images if len(images) > 1 and split in folder.splits_of(image)] or images:
                splits[image].add(split)
    for record in records:
        record.splits = sorted(splits.get(record.path, ())) or record.splits


def read_class_list(path: Path) -> list[str]:
    """The classes in their order. One stray line would rename every class below it, so a gap is refused."""
    lines = _lines(path)
    entries = _entries(lines)
    steps = {line: sum(not _COMMENT.fullmatch(text) for text in lines[above:line]) for above, line in pairwise(entries)}
    if len(set(steps.values())) > 1:  # an evenly spaced list is sound
        raise RcnnError(
            f"{path}: a gap above line {max(steps, key=steps.__getitem__)} leaves the classes' numbers in doubt; "
            "write one class a line, with no title and no blank lines"
        )
    return list(entries.values())


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in parsing.read_lines(path)]


def _entries(lines: list[str]) -> dict[int, str]:
    """The names by line, without comments, quotes, or a separator that ends every line."""
    entries = {number: line for number, line in enumerate(lines, start=1) if not _NO_ENTRY.fullmatch(line)}
    if all(line.endswith((",", ";")) for line in entries.values()):
        entries = {number: name for number, line in entries.items() if (name := line.rstrip(",; "))}
    return {number: _unquoted(line) for number, line in entries.items()}


def _unquoted(line: str) -> str:
    return line[1:-1].replace('""', '"') if len(line) > 2 and line[0] == line[-1] == '"' else line
