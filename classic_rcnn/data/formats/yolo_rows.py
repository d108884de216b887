"""The rows of YOLO's label files: a class, then a box, a polygon, or a box and its keypoints.

No row says which it is. Four corners of an oriented box are a polygon like any other.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from classic_rcnn.data.formats import parsing
from classic_rcnn.data.limits import MAX_BOXES_PER_IMAGE, MAX_CLASSES, MAX_LINE_LENGTH
from classic_rcnn.data.records import Annotations, Corners, RawObject, around, enclosing, too_many_boxes
from classic_rcnn.errors import RcnnError

Classes = dict[int, str]

_SLACK = 0.5  # how far past 0 or 1 a coordinate may lie; pixels given by mistake lie much further
_ROWS_SAMPLED = 200
_MOST_KEYPOINTS = 500
_TELLING_SHARE = 0.25  # of the rows: about half show a single keypoint for what it is, and hardly any polygon does
_IF_POLYGONS = "or, if the rows are polygons, say `task: segment` in the YAML file"
_CONFIDENCE_NOTE = "Some YOLO rows end in one more number, which was taken for a detector's confidence and ignored."

#: Column orders that other tools write, each with the corners that a row's values would then give.
_OTHER_ORDERS: dict[str, Callable[..., Corners]] = {
    "confidence x y width height": lambda _, *box: around(*box),
    "confidence xmin ymin xmax ymax": lambda _, *box: box,
    "xmin ymin xmax ymax": lambda *values: values[:4],
    "left top width height": lambda x, y, width, height, *_: (x, y, x + width, y + height),
    "xmin xmax ymin ymax": lambda x1, x2, y1, y2, *_: (x1, y1, x2, y2),
    "width height x y": lambda width, height, x, y, *_: around(x, y, width, height),
}


class _Row(NamedTuple):
    where: str
    label: float
    values: list[float]


def read_objects(path: Path, classes: Classes | None, keypoints: int | None, found: Annotations) -> list[RawObject]:
    """A label file's objects. ``keypoints`` is how many numbers follow a box, where the YAML file says."""
    objects = []
    for where, label, values in _rows(path):
        if label % 1 or int(label) not in (classes or range(MAX_CLASSES)):
            raise RcnnError(f"{where}: there is no class {label:g}; the class list is numbered from 0")
        if keypoints and len(values) > 5:
            if len(values) - keypoints not in (4, 5):
                raise RcnnError(f"{where}: {len(values) - 4} numbers follow the box, but `kpt_shape` says {keypoints}")
            del values[4 : 4 + keypoints]
        corners = _corners(values, where)
        if len(values) % 2 and _CONFIDENCE_NOTE not in found.notes:
            found.notes.append(_CONFIDENCE_NOTE)
        objects.append(RawObject(classes[int(label)] if classes else str(int(label)), corners))
    return objects


def refuse_misread_rows(paths: Iterable[Path], keypoints: int | None) -> None:
    """Raise if the first rows show that the files are not laid out as they would be read."""
    rows = list(islice((row for path in paths for row in _rows(path)), _ROWS_SAMPLED))
    _refuse_other_orders([row for row in rows if len(row.values) in (4, 5)])
    if keypoints is None:
        _refuse_false_polygons(rows)


def _refuse_other_orders(rows: list[_Row]) -> None:
    """Raise if many boxes run past the image's edge, and none would in another order of the columns."""

    def is_inside(corners: Corners) -> bool:
        return corners[0] <= corners[2] and corners[1] <= corners[3] and min(corners) > -0.02 and max(corners) < 1.02

    outside = [row for row in rows if not is_inside(around(*row.values[:4]))]
    scored = all(len(row.values) == 5 for row in rows)
    if len(outside) < max(1 if scored else 2, _TELLING_SHARE * len(rows)):
        return
    for order, corners in _OTHER_ORDERS.items():
        if (scored or "confidence" not in order) and all(is_inside(corners(*row.values)) for row in rows):
            raise RcnnError(
                f"{outside[0].where}: {len(outside)} of the first {len(rows)} boxes run past the image's edge, and "
                f"would not in the order `class {order}`. YOLO's order is `class x y width height`, with x and y "
                "at the centre, and any confidence last"
            )


def _refuse_false_polygons(rows: list[_Row]) -> None:
    """Raise if rows that would be read as polygons are boxes with more numbers, which all have one length."""
    lengths = {len(row.values) for row in rows}
    if len(lengths) != 1 or not 6 <= min(lengths) <= 5 + 3 * _MOST_KEYPOINTS:
        return
    if lengths == {6} and all(max(row.values[:5]) <= 1 <= row.values[5] and row.values[5] % 1 == 0 for row in rows):
        raise RcnnError(
            f"{rows[0].where}: a confidence and a track's id seem to follow each box; remove the ids, {_IF_POLYGONS}"
        )
    for size in (2, 3) if (min(lengths) - 4) % 3 else (3, 2):  # first the size that leaves no number over
        if sum(_has_keypoints(np.array(row.values), size) for row in rows) > _TELLING_SHARE * len(rows):
            raise RcnnError(
                f"{rows[0].where}: the rows look like boxes with keypoints, not polygons. Add "
                f"`kpt_shape: [{(min(lengths) - 4) // size}, {size}]` to the data set's YAML file, beside `names`, "
                f"{_IF_POLYGONS}"
            )


def _rows(path: Path) -> Iterator[_Row]:
    lines = parsing.read_lines(path)
    if len(lines) - lines.count("") > MAX_BOXES_PER_IMAGE:
        raise too_many_boxes(path)
    for number, line in enumerate(lines, start=1):
        where = f"{path}, line {number}"
        if len(line) > MAX_LINE_LENGTH:
            raise RcnnError(f"{where}: past the limit of {MAX_LINE_LENGTH:,} characters a row")
        if words := line.partition("#")[0].split():
            label, *values = (parsing.number(word, "a value", where) for word in words)
            yield _Row(where, label, values)


def _corners(values: list[float], where: str) -> Corners:
    """The box of a box or a polygon, either of which may end in a confidence."""
    if len(values) < 4:
        raise RcnnError(f"{where}: {len(values) + 1} numbers are neither `class x y width height` nor a polygon")
    coordinates = values[: len(values) // 2 * 2]
    if not _normalised(coordinates):
        shown = " ".join(f"{value:g}" for value in values[:8])
        if len(values) > 5 and _normalised(values[:4]):
            raise RcnnError(
                f"{where}: a polygon's coordinates run from 0 to 1, and keypoints need `kpt_shape` in the YAML file: "
                f"{shown}"
            )
        raise RcnnError(f"{where}: YOLO coordinates run from 0 to 1, but these look like pixels: {shown}")
    if len(values) % 2 and not 0 <= values[-1] <= 1:
        raise RcnnError(
            f"{where}: the last number, {values[-1]:g}, is no confidence from 0 to 1; "
            "remove a track's id, and give a rotated box as its four corners"
        )
    return around(*coordinates) if len(coordinates) == 4 else enclosing(coordinates[0::2], coordinates[1::2])


def _normalised(coordinates: list[float]) -> bool:
    return min(coordinates) >= -_SLACK and max(coordinates) <= 1 + _SLACK


def _has_keypoints(values: np.ndarray, size: int) -> bool:
    """Whether a row makes sense as a box with keypoints of ``size`` numbers each, and little as a polygon."""
    count, spare = divmod(len(values) - 4, size)
    centre, sides, keypoints = values[:2], values[2:4], values[4 : 4 + count * size].reshape(count, size)
    if spare > 1 or np.abs(values).max() > 2 or (np.abs(centre - 0.5) + sides / 2 > 0.52).any():
        return False
    if size == 3 and np.isin(keypoints[:, 2], (0, 1, 2)).all() and (keypoints[:, 2] == 2).any():
        return True  # 2 is "visible", and no coordinate

    def in_box(points: np.ndarray) -> bool:
        return bool((np.abs(points - centre) <= 0.6 * sides).all())

    if not in_box(keypoints[(keypoints[:, :2] > 0).any(axis=1), :2]):  # one that is not labelled lies at 0, 0
        return False
    if size == 3 and np.isin(keypoints[:, 2], (0, 1)).all():
        return True
    # In a small polygon all of this holds too, but its second point lies among the others and its outline is simple.
    return not in_box(sides) or _crosses_itself(values[: len(values) // 2 * 2].reshape(-1, 2))


def _crosses_itself(points: np.ndarray) -> bool:
    edges = np.roll(points, -1, axis=0) - points
    offsets = points - points[:, None]
    side = edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0]  # of edge i, for point j
    straddles = side * np.roll(side, -1, axis=1) < 0
    return bool((straddles & straddles.T).any())
