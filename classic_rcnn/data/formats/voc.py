"""PASCAL VOC: an XML file for each image, and optional split lists in ``ImageSets/Main``."""

import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from classic_rcnn.data import names
from classic_rcnn.data.folder import Folder
from classic_rcnn.data.formats import parsing
from classic_rcnn.data.formats.lists import read_split_list
from classic_rcnn.data.names import image_stem, path_parts
from classic_rcnn.data.records import Annotations, RawObject, Record

SUFFIXES = (".xml",)

_CLASS_FLAG = re.compile(r"\s(-1|0|1)$")  # the second column of a list such as cat_train.txt


def recognises(path: Path) -> bool:
    return parsing.begins_with(path, rb"(?i)<annotation[\s>/]")


def find(folder: Folder) -> list[Path]:
    return parsing.one_file_an_image(folder, ".xml", recognises)


def read(files: list[Path], folder: Folder) -> Annotations:
    found = Annotations([_record(path, folder) for path in files])
    if not folder.file:
        for home, lists in _split_lists(folder).items():
            _apply_lists([r for r in found.records if r.source.is_relative_to(home)], lists, found, folder)
    return found


def _record(path: Path, folder: Folder) -> Record:
    record = Record(path, path.stem, splits=folder.splits_of(path), inclusive=True)
    if parsing.is_blank(path):
        return record
    root = parsing.read_xml(path, "annotation")
    record.name_image(root.findtext("filename", ""))
    record.size = parsing.stated_size(root.findtext("size/width"), root.findtext("size/height"))
    record.objects = [_object(element, path) for element in root.iterfind(".//object")]
    return record


def _object(element: Element, path: Path) -> RawObject:
    # These paths reach only the object's own children, and so pass over any <part>.
    x1, y1, x2, y2 = (
        parsing.number(element.findtext(f"bndbox/{tag}"), f"an object's <bndbox><{tag}>", path)
        for tag in ("xmin", "ymin", "xmax", "ymax")
    )
    difficult = parsing.flag(element.findtext("difficult"), "<difficult>", path)
    return RawObject(element.findtext("name", ""), (x1, y1, x2, y2), difficult)


def _split_lists(folder: Folder) -> dict[Path, list[Path]]:
    """The split lists, by the folder of the data set that they divide."""
    lists = defaultdict(list)
    loose = []
    for path in folder.with_suffix(".txt"):
        above = [name.lower() for name in path.parts[-3:-1]]
        _, underscore, split = path.stem.rpartition("_")
        if underscore and path.with_stem(split).exists():
            continue  # cat_train.txt repeats train.txt
        if path.stem == "default":
            continue  # CVAT's name for no split
        if above == ["imagesets", "main"]:
            lists[path.parents[2]].append(path)
        elif above[-1:] == ["imagesets"]:
            lists[path.parents[1]].append(path)
        elif path.parent == folder.root and names.split_alias(path.stem) in names.STANDARD:
            loose.append(path)
    return lists or {folder.root: loose}


def _apply_lists(records: list[Record], lists: list[Path], found: Annotations, folder: Folder) -> None:
    by_stem = defaultdict(list)
    for record in records:
        by_stem[image_stem(record.source.stem)].append(record)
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
    if splits:
        for record in records:
            record.splits = sorted(splits[record]) or [names.UNLISTED]


def _listed(line: str, by_stem: dict[str, list[Record]]) -> list[Record]:
    """The records that a line means. It may be a bare name, or the path of the image or the XML file."""
    line = line.strip().removesuffix(".xml")
    records = by_stem.get(image_stem(line), [])
    return [record for record in records if record.source.parent.name in path_parts(line)[:-1]] or records
