"""Label Studio's JSON and JSON-MIN: a list of tasks, each an image with regions in percent of its size."""

from pathlib import Path
from typing import Any

import msgspec

from classic_rcnn.data.folder import Folder
from classic_rcnn.data.formats import parsing
from classic_rcnn.data.limits import MAX_BOXES_PER_IMAGE
from classic_rcnn.data.records import (
    Annotations,
    Corners,
    RawObject,
    Record,
    enclosing,
    too_many_boxes,
    turned,
    turned_ellipse,
)
from classic_rcnn.errors import RcnnError

SUFFIXES = (".json",)

Fields = dict[str, Any]

_SIZE = ("original_width", "original_height")
_NUMBERS = {*_SIZE, "x", "y", "width", "height", "radiusX", "radiusY", "rotation"}


def recognises(path: Path) -> bool:
    return parsing.begins_with(path, parsing.START + rb'\[(?s:.*?)"(original_width|was_cancelled|annotation_id)"')


def find(folder: Folder) -> list[Path]:
    return [path for path in folder.with_suffix(".json") if not folder.has_image(path.stem) and recognises(path)]


def read(files: list[Path], folder: Folder) -> Annotations:
    found = Annotations()
    for path in files:
        splits = folder.splits_of(path, by_name=True)
        for number, text in enumerate(parsing.read_json(path, list[msgspec.Raw], "Label Studio"), start=1):
            if bytes(text).count(b'"original_width"') > MAX_BOXES_PER_IMAGE:
                raise too_many_boxes(f"{path}, task {number}")
            try:
                task = msgspec.json.decode(text, type=Fields)
                if (regions := _regions(task)) is not None:
                    record = Record(path, _image(task.get("data", task)), [], splits, relative=True)
                    for region in regions:
                        _add(record, region, found)
                    found.records.append(record)
            except (msgspec.DecodeError, LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
                cause = f"it has no {error}" if isinstance(error, KeyError) else error
                raise RcnnError(f"{path}: task {number} cannot be read as Label Studio labels: {cause}") from None
    return found


def _image(data: Fields) -> str:
    """The image's address. Each project chooses its key, so any text that looks like one will do."""
    addresses = [text for text in data.values() if isinstance(text, str) and parsing.IMAGE_PATH.search(text.encode())]
    return str(data["image"] if "image" in data or not addresses else addresses[0])


def _regions(task: Fields) -> list[Fields] | None:
    """The regions that a person submitted, or None if nobody did. A model's predictions are no labels."""
    if "data" not in task:  # JSON-MIN has a list for each tool
        items = [item for value in task.values() if isinstance(value, list) for item in value]
        regions = [item for item in items if isinstance(item, dict) and _SIZE[0] in item]
        return regions if regions or task.get("annotation_id") else None
    submitted = [annotation for annotation in task.get("annotations", []) if not annotation.get("was_cancelled")]
    if not submitted:
        return None
    chosen = max(submitted, key=lambda one: (bool(one.get("ground_truth")), one.get("updated_at") or ""))
    by_id: dict[object, Fields] = {}  # a shape and its label may be two results with one id
    for index, result in enumerate(chosen["result"]):
        if _SIZE[0] in result:
            by_id.setdefault(result.get("id", index), {}).update(result["value"], **{key: result[key] for key in _SIZE})
    return list(by_id.values())


def _add(record: Record, region: Fields, found: Annotations) -> None:
    region |= {key: parsing.number(str(region[key]), key, record.image) for key in _NUMBERS & region.keys()}
    width, height = record.size = region[_SIZE[0]], region[_SIZE[1]]
    corners = _corners(region, width / 100, height / 100)
    if corners is None:
        found.fault("points, brush strokes and other shapes with no box, skipped", record.image)
        return
    x1, y1, x2, y2 = corners
    labels = [label for key, value in region.items() if key.endswith("labels") for label in value]
    for label in labels or region.get("choices") or [parsing.ONLY_CLASS]:
        record.objects.append(RawObject(str(label), (x1 / width, y1 / height, x2 / width, y2 / height)))


def _corners(region: Fields, scale_x: float, scale_y: float) -> Corners | None:
    """A region's box in pixels, since turning it in percent would distort it."""
    if "points" in region:
        return enclosing([x * scale_x for x, _ in region["points"]], [y * scale_y for _, y in region["points"]])
    if "height" not in region and "radiusX" not in region:
        return None
    x, y, degrees = region["x"] * scale_x, region["y"] * scale_y, region.get("rotation", 0)
    if "radiusX" in region:
        return turned_ellipse(x, y, region["radiusX"] * scale_x, region["radiusY"] * scale_y, degrees)
    return turned((x, y, x + region["width"] * scale_x, y + region["height"] * scale_y), degrees, pivot=(x, y))
