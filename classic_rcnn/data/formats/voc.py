"""PASCAL VOC: an XML file for each image, and optional split lists in ``ImageSets/Main``."""

import math
import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from classic_rcnn.data import names
from classic_rcnn.data.folder import IMAGE_FOLDER, Folder
from classic_rcnn.data.formats import parsing
from classic_rcnn.data.formats.lists import read_split_list
from classic_rcnn.data.names import bare_stem, path_parts
from classic_rcnn.data.records import Annotations, Corners, RawObject, Record, around, enclosing, listed, turned

SUFFIXES = (".xml",)

_CLASS_FLAG = re.compile(r"\s(-1|0|1)$")  # the second column of a list such as cat_train.txt


def recognises(path: Path) -> bool:
    return parsing.begins_with(path, rb"(?i)<annotation[\s>/]")


def find(folder: Folder) -> list[Path]:
    return parsing.one_file_an_image(folder, ".xml", recognises)


def read(files: list[Path], folder: Folder) -> Annotations:
    found = Annotations([_record(path, folder) for path in files])
    if not folder.file:
        lists = _split_lists(folder)
        for home, records in _by_home(found.records, lists).items():
            _apply_lists(records, lists[home], found, folder)
    return found


def _record(path: Path, folder: Folder) -> Record:
    record = Record(path, path.stem, splits=folder.splits_of(path), inclusive=True)
    if parsing.is_blank(path):
        return record
    root = parsing.read_xml(path, "annotation")
    record.name_image(root.findtext("filename", ""))
    # LabelImg writes the image's folder apart. A name like train or images goes stale when the data is divided.
    home = root.findtext("folder", "")
    if not (record.hint or names.split_in([home]) or IMAGE_FOLDER.fullmatch(home)):
        record.hint = tuple(path_parts(home))
    record.size = parsing.stated_size(root.findtext("size/width"), root.findtext("size/height"))
    record.objects = [_object(item, path) for item in root.iterfind(".//object") if not _is_nothing(item)]
    return record


def _is_nothing(element: Element) -> bool:
    """LabelMe's web tool keeps deleted objects, and converters from tables give a background image an empty box."""
    values = [(value.text or "").strip() for value in element.iterfind("bndbox/*")]
    return values == [""] * 4 or element.findtext("deleted") == "1"


def _object(element: Element, path: Path) -> RawObject:
    difficult = parsing.flag(element.findtext("difficult"), "<difficult>", path)
    return RawObject(element.findtext("name", ""), _corners(element, path), difficult)


def _corners(element: Element, path: Path) -> Corners:
    """An object's own box, with 1-based minima. These paths reach only its children, and so pass over any <part>."""

    def values(parent: str, *tags: str) -> list[float]:
        return [parsing.number(element.findtext(f"{parent}/{t}"), f"an object's <{parent}><{t}>", path) for t in tags]

    degrees = _rotation(element, path)
    if element.find("robndbox") is not None:  # roLabelImg
        *box, radians = values("robndbox", "cx", "cy", "w", "h", "angle")
        x1, y1, x2, y2 = turned(around(*box), math.degrees(radians))
    elif element.find("bndbox") is None and (points := element.findall("polygon/pt")):  # LabelMe's web tool
        xs, ys = ([parsing.number(pt.findtext(tag), f"a polygon's <{tag}>", path) for pt in points] for tag in "xy")
        x1, y1, x2, y2 = turned(enclosing(xs, ys), degrees)
    else:
        x1, y1, x2, y2 = values("bndbox", "xmin", "ymin", "xmax", "ymax")
        if not degrees:
            return x1, y1, x2, y2
        x1, y1, x2, y2 = turned((x1, y1, x2, y2), degrees)
    return x1 + 1, y1 + 1, x2, y2  # The tools that write these shapes count from 0.


def _rotation(element: Element, path: Path) -> float:
    """The angle in degrees that CVAT keeps among an object's attributes, as elements or as text."""
    if (attributes := element.find("attributes")) is None:
        return 0
    in_text = re.search(r"\brotation=([^,\s]+)", attributes.text or "")
    text = in_text[1] if in_text else attributes.findtext("attribute[name='rotation']/value")
    return parsing.number(text or "0", "an object's rotation", path)


def _split_lists(folder: Folder) -> dict[Path, list[Path]]:
    """The split lists, by the folder of the data set that they divide."""
    lists: dict[Path, list[Path]] = defaultdict(list)
    loose = defaultdict(list)
    for path in folder.with_suffix(".txt"):
        above = [name.lower() for name in path.parts[-3:-1]]
        if above == ["imagesets", "main"] or above[-1:] == ["imagesets"]:
            own = lists[path.parents[2 if above[-1] == "main" else 1]]
            _, underscore, split = path.stem.rpartition("_")
            # cat_train.txt repeats train.txt, and "default" is CVAT's name for no split.
            if path.stem != "default" and not (underscore and path.with_stem(split).exists()):
                own.append(path)
        elif names.split_alias(path.stem) in names.STANDARD and not folder.has_image(path.stem):
            loose[path.parent].append(path)
    return {home: lists.get(home) or loose[home] for home in [*lists, *loose]}


def _by_home(records: list[Record], lists: dict[Path, list[Path]]) -> dict[Path, list[Record]]:
    """Each record under the nearest folder above it that has lists."""
    by_folder = defaultdict(list)
    by_home: dict[Path, list[Record]] = defaultdict(list)
    for record in records:
        by_folder[record.source.parts[:-1]].append(record)
    for own in by_folder.values():
        if home := next((home for home in own[0].source.parents if home in lists), None):
            by_home[home] += own
    return by_home


def _apply_lists(records: list[Record], lists: list[Path], found: Annotations, folder: Folder) -> None:
    """The lists divide the folders that they name a file of. A folder that was added later has no split."""
    by_stem = defaultdict(list)
    for record in records:
        by_stem[bare_stem(record.source.stem)].append(record)
    splits: dict[Record, set[str]] = defaultdict(set)
    for path in lists:
        split = names.split_in([path.stem]) if "_" in path.stem else None
        split = split or names.split_alias(path.stem)
        for line in read_split_list(path, folder, found):
            members = _listed(line, by_stem) or _listed(_CLASS_FLAG.sub("", line), by_stem)
            if not members and not line.startswith("#"):
                found.fault(f"names in {folder.name_of(path)} with no label file, left out", line)
            for record in members:
                splits[record].add(split)
    divided = {record.source.parts[:-1] for record in splits}
    for record in records:
        if record.source.parts[:-1] in divided:
            record.splits = sorted(splits[record]) or [names.UNLISTED]
    if unlisted := [folder.name_of(record.source) for record in records if names.UNLISTED in record.splits]:
        found.notes.append(
            f"No split list names these labels, so they are in the split {names.UNLISTED!r}; to train on them, add "
            f"them to a list or move them to a folder of their own: {len(unlisted):,} ({listed(unlisted)})."
        )


def _listed(line: str, by_stem: dict[str, list[Record]]) -> list[Record]:
    """The records that a line means. It may be a bare name, or the path of the image or the XML file."""

    def remoteness(record: Record) -> tuple[bool, int, bool]:
        parent = record.source.parts[-2]
        return parent not in path_parts(line)[:-1], len(record.source.parts), parent.lower() != "annotations"

    line = line.strip().removesuffix(".xml")
    records = by_stem.get(bare_stem(line), [])
    if len(records) < 2:
        return records
    nearest = min(map(remoteness, records))
    return [record for record in records if remoteness(record) == nearest]
