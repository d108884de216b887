"""CVAT XML 1.1, for images and for video: one file for a whole task."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from classic_rcnn.data import names
from classic_rcnn.data.folder import Folder
from classic_rcnn.data.formats import parsing
from classic_rcnn.data.records import Annotations, Corners, RawObject, Record, enclosing, turned, turned_ellipse
from classic_rcnn.errors import RcnnError

SUFFIXES = (".xml",)

_WITH_AREA = ("box", "ellipse", "polygon", "mask")
_FRAME = re.compile(r"frame_(\d{6})", re.IGNORECASE)


def recognises(path: Path) -> bool:
    return parsing.begins_with(path, rb"<annotations[\s>]") and not parsing.begins_with(path, rb"<annotation[\s>]")


def find(folder: Folder) -> list[Path]:
    return [path for path in folder.with_suffix(".xml") if recognises(path)]


def read(files: list[Path], folder: Folder) -> Annotations:
    found = Annotations()
    for path in files:
        root = parsing.read_xml(path, "annotations")
        found.classes |= {
            label.findtext("name", ""): path
            for label in root.iterfind("meta//labels/label")
            if label.findtext("type", "any") in ("any", "rectangle", *_WITH_AREA)
        }
        for image in root.iterfind("image"):
            size = parsing.stated_size(image.get("width"), image.get("height"))
            record = Record(path, image.get("name", ""), [], _splits(image, path, folder), size)
            for shape in image:
                _add(record, shape, shape.get("label", ""), found)
            found.records.append(record)
        if root.find("track") is not None:
            found.records += _frames(root, path, folder, found)
    return found


def _splits(element: Element, path: Path, folder: Folder) -> list[str]:
    subset = names.split_alias(element.get("subset", ""))
    return folder.splits_of(path, by_name=True) if subset in ("", "default") else [subset]


def _frames(root: Element, path: Path, folder: Folder, found: Annotations) -> list[Record]:
    """A record for each frame of a video. One that was exported but has no shapes is background."""
    if len({track.get("task_id") for track in root.iterfind("track")}) > 1:
        raise RcnnError(f"{path}: its tracks belong to several videos; export each task, or use 'CVAT for images'")
    size = parsing.stated_size(*(root.findtext(f"meta//original_size/{side}") for side in ("width", "height")))
    splits = _splits(root, path, folder)
    frames: dict[int, Record] = {}

    def frame(number: int) -> Record:
        return frames.setdefault(number, Record(path, f"frame_{number:06}", [], splits, size))

    for image in folder.images:
        if (match := _FRAME.fullmatch(image.stem)) and (folder.image_root or image.is_relative_to(path.parent)):
            frame(int(match[1]))
    for track in root.iterfind("track"):
        for shape in track.iterfind("*[@frame]"):
            record = frame(int(parsing.number(shape.get("frame"), "a track's frame", path)))
            if not parsing.flag(shape.get("outside"), "outside", path):
                _add(record, shape, track.get("label", ""), found)
    return [frames[number] for number in sorted(frames)]


def _add(record: Record, shape: Element, label: str, found: Annotations) -> None:
    if shape.tag in _WITH_AREA:
        where = f"{record.source}, {record.image}"
        difficult = parsing.flag(shape.findtext("attribute[@name='difficult']"), "difficult", where)
        record.objects.append(RawObject(label, _corners(shape, where), difficult))
    elif shape.tag != "tag":
        found.fault("points, lines and other shapes with no box, skipped", record.image)


def _corners(shape: Element, where: str) -> Corners:
    def values(*keys: str) -> list[float]:
        return [parsing.number(shape.get(key), f"{key} of a <{shape.tag}>", where) for key in keys]

    if shape.tag == "polygon":
        points = [
            parsing.number(text, "a polygon's point", where) for text in re.split("[,;]", shape.get("points", ""))
        ]
        if len(points) % 2:
            raise RcnnError(f"{where}: a polygon's points are not pairs of x and y")
        return enclosing(points[0::2], points[1::2])
    if shape.tag == "mask":
        x, y, width, height = values("left", "top", "width", "height")
        return x, y, x + width, y + height
    degrees = parsing.number(shape.get("rotation", "0"), "rotation", where)
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = values("cx", "cy", "rx", "ry")
        return turned_ellipse(x, y, radius_x, radius_y, degrees)
    x1, y1, x2, y2 = values("xtl", "ytl", "xbr", "ybr")
    return turned((x1, y1, x2, y2), degrees)
