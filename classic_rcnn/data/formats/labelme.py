"""LabelMe: a JSON file of shapes for each image."""

import math
from pathlib import Path

from msgspec import Struct

from classic_rcnn.data.folder import Folder
from classic_rcnn.data.formats import parsing
from classic_rcnn.data.records import Annotations, Corners, RawObject, Record, around, enclosing

SUFFIXES = (".json",)

_NO_AREA = ("point", "points", "line", "linestrip")


class _Shape(Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    difficult: bool | None = None


class _File(Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def recognises(path: Path) -> bool:
    return parsing.begins_with(path, rb'"(shapes|imagePath|imageData)"\s*:')


def find(folder: Folder) -> list[Path]:
    return parsing.one_file_an_image(folder, ".json", recognises)


def read(files: list[Path], folder: Folder) -> Annotations:
    found = Annotations()
    for path in files:
        record = Record(path, path.stem, splits=folder.splits_of(path))
        found.records.append(record)
        if parsing.is_blank(path):
            continue
        content = parsing.read_json(path, _File, "LabelMe", box=rb'"points"')
        record.name_image(content.image_path or "")
        record.size = content.image_width or 0, content.image_height or 0
        record.objects = _objects(content.shapes, folder.name_of(path), found)
    return found


def _objects(shapes: list[_Shape], place: str, found: Annotations) -> list[RawObject]:
    """One object for each shape, or for each group of shapes with the same label and ``group_id``."""
    objects: dict[object, RawObject] = {}
    for index, shape in enumerate(shapes):
        label = str(shape.label).strip()
        if label == "_background_":
            continue
        if shape.shape_type in _NO_AREA or len(shape.points) < 2:
            found.fault("points and lines, skipped", place)
            continue
        item = RawObject(None if label == "__ignore__" else label, _corners(shape), bool(shape.difficult))
        first = objects.setdefault(index if shape.group_id is None else (label.casefold(), shape.group_id), item)
        both = first.corners + item.corners
        first.corners = enclosing(both[0::2], both[1::2])
    return list(objects.values())


def _corners(shape: _Shape) -> Corners:
    if shape.shape_type == "circle":  # its centre, then a point on it
        diameter = 2 * math.dist(shape.points[0], shape.points[1])
        return around(*shape.points[0], diameter, diameter)
    return enclosing([x for x, _ in shape.points], [y for _, y in shape.points])
