"""COCO JSON: one file for each split, with the data set's own image and category ids."""

import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from classic_rcnn.data.folder import Folder
from classic_rcnn.data.formats import parsing
from classic_rcnn.data.records import Annotations, Corners, RawObject, Record, enclosing, turned
from classic_rcnn.errors import RcnnError

SUFFIXES = (".json",)

_OTHER_TASKS = re.compile(r"(?<![a-z])(captions|keypoints|panoptic|stuff)", re.IGNORECASE)


class _Image(Struct, gc=False):
    id: int | str
    file_name: str = ""
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None


class _Annotation(Struct, gc=False):
    image_id: int | str
    category_id: int | None = None
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    difficult: bool | float | None = None
    attributes: Any = None  # CVAT keeps the angle of a turned box here
    segmentation: msgspec.Raw = msgspec.Raw(b"null")  # parsed only where there is no bbox


class Category(Struct):
    id: int
    name: str | int
    supercategory: str | int | None = None


class _File(Struct):
    images: list[_Image]
    annotations: list[_Annotation] = msgspec.field(default_factory=list)
    categories: list[Category] = msgspec.field(default_factory=list)


def recognises(path: Path) -> bool:
    """Other tools' files have categories too, so those count only where they may fill the start of a long file."""
    keys = rb'"images"\s*:\s*\[\s*\{|"image_id"\s*:'
    return (
        parsing.begins_with(path, keys + rb'|"categories"\s*:\s*\[\s*\{')
        and parsing.begins_with(path, parsing.START + rb"\{")
        and (parsing.begins_with(path, keys) or path.stat().st_size > parsing.HEAD_BYTES)
    )


def find(folder: Folder) -> list[Path]:
    files = [path for path in folder.with_suffix(".json") if recognises(path)]
    if files:  # a split's file that a failed export left empty is refused, not overlooked
        files += [p for p in folder.with_suffix(".json") if parsing.is_blank(p) and folder.splits_of(p, by_name=True)]
    return [path for path in files if not _OTHER_TASKS.search(path.stem)] or files


def read(files: list[Path], folder: Folder) -> Annotations:
    found = Annotations()
    for path in files:
        content = parsing.read_json(path, _File, "COCO", box=rb'"image_id"\s*:\s*("[^"]*"|[\d.]+(?=[\s,}]))')
        content.annotations = [item for item in content.annotations if item.bbox or not _marks_background(item)]
        if content.annotations and all(item.category_id is None for item in content.annotations):
            if len(files) == 1:
                raise RcnnError(f"{path}: its annotations have no category_id; give the instances file")
            found.notes.append(f"{folder.name_of(path)} holds no object labels, and was passed over.")
            continue
        categories = _real_categories(content)
        found.classes |= {str(category.name): path for category in categories}
        found.category_ids[path] = [(str(category.name), category.id) for category in categories]
        found.records += _records(content, path, folder, found)
    return found


def _marks_background(item: _Annotation) -> bool:
    """Some converters give an image with no objects one annotation, with an empty bbox and no outline."""
    return item.bbox == () and not bytes(item.segmentation).strip(b"[] \t\r\n").removeprefix(b"null")


def _real_categories(content: _File) -> list[Category]:
    """The categories by id, without an unused background or Roboflow's unused parent of all the others."""
    used = {annotation.category_id for annotation in content.annotations}
    categories = sorted(content.categories, key=lambda category: category.id)
    parents = {category.supercategory for category in categories[1:]}

    def is_dummy(category: Category) -> bool:
        is_parent = category.id == 0 and parents == {category.name}
        is_background = str(category.name).strip("_").lower() == "background"
        return category.id not in used and (is_parent or is_background)

    return [category for category in categories if not is_dummy(category)]


def _records(content: _File, path: Path, folder: Folder, found: Annotations) -> list[Record]:
    splits, place = folder.splits_of(path, by_name=True), folder.name_of(path)
    label_of: dict[int | None, str] = {}
    for category in content.categories:
        if label_of.setdefault(category.id, str(category.name)) != str(category.name):
            raise RcnnError(f"{path}: two categories have the id {category.id}")
    records: dict[str, Record] = {}  # by the id as text, since files mix 7 and "7"
    for image in content.images:
        name = image.file_name or image.coco_url or str(image.id)
        record = Record(path, name, [], splits, (image.width or 0, image.height or 0), image.id)
        if records.setdefault(str(image.id), record).image != name:
            raise RcnnError(f"{path}: two images have the id {image.id!r}")
    for item in content.annotations:
        owner = records.get(str(item.image_id))
        if owner is None:
            found.fault("annotations of an image that their file does not list, left out", f"{place}: {item.image_id}")
            continue
        if item.category_id not in label_of:
            raise RcnnError(f"{path}: an object in {owner.image} has the unknown category_id {item.category_id}")
        label, corners = label_of[item.category_id], _corners(item, owner)
        owner.objects.append(RawObject(label, corners, bool(item.difficult), bool(item.iscrowd), item.area))
    if content.annotations and all(item.bbox and 0 < max(item.bbox) <= 1 for item in content.annotations):
        raise RcnnError(f"{path}: every bbox lies between 0 and 1, but COCO's boxes are in pixels")
    return list(records.values())


def _corners(item: _Annotation, owner: Record) -> Corners:
    if item.bbox and len(item.bbox) == 4:
        x, y, width, height = item.bbox
        if isinstance(item.attributes, dict) and (rotation := item.attributes.get("rotation")):
            degrees = parsing.number(str(rotation), f"a rotation in {owner.image}", owner.source)
            return turned((x, y, x + width, y + height), degrees)
        return x, y, x + width, y + height
    if item.bbox:
        raise RcnnError(f"{owner.source}: a bbox in {owner.image} has {len(item.bbox)} numbers, not x y width height")
    try:
        polygons = msgspec.json.decode(item.segmentation, type=list[list[float]])
        values = [value for polygon in polygons for value in polygon]
        return enclosing(values[0::2], values[1::2])
    except (msgspec.DecodeError, ValueError):
        raise RcnnError(f"{owner.source}: an object in {owner.image} has neither a bbox nor a polygon") from None
