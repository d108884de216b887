"""What a format's reader yields: labels as the files give them, before any cleaning."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from classic_rcnn.data.limits import MAX_BOXES_PER_IMAGE
from classic_rcnn.data.names import image_stem, path_parts
from classic_rcnn.errors import RcnnError

Corners = tuple[float, float, float, float]

_FILES_NAMED = 20


class RawObject(msgspec.Struct, gc=False):  # a Struct, since a data set may hold a million of them
    """One labelled object."""

    label: str | None  #: None for a region that every class ignores
    corners: Corners  #: x and y of two opposite corners, in either order
    difficult: bool = False
    crowd: bool = False
    area: float | None = None


@dataclass(slots=True, eq=False)
class Record:
    """One image's labels."""

    source: Path  #: the file that holds the labels
    image: str  #: the image's name or path, as that file has it
    objects: list[RawObject] = field(default_factory=list)
    splits: Sequence[str] = ()
    size: tuple[float, float] = (0, 0)  #: the width and height that the file states; 0 where it does not
    id: int | str | None = None
    path: Path | None = None  #: the image file, once it is known
    fallback: str = ""  #: a second name to look for, when no image has the first
    hint: tuple[str, ...] = ()  #: the image's folders, as a file that is named after the image has them
    implied: bool = False  #: no file labels the image, which makes it background in YOLO
    relative: bool = False  #: coordinates run from 0 to 1
    inclusive: bool = False  #: coordinates are 1-based and include the last pixel, as in VOC

    def name_image(self, written: str) -> None:
        """Take the image name that a label file holds. It may be stale, so the file's own comes first."""
        *folders, name = path_parts(written) or [""]
        self.hint = tuple(folders)
        if image_stem(name) == image_stem(self.image):
            self.image = name
        else:
            self.fallback = name


@dataclass
class Annotations:
    """All that a reader found."""

    records: list[Record] = field(default_factory=list)
    classes: dict[str, Path] = field(default_factory=dict)  #: those that files declare, in order, each with its file
    category_ids: dict[Path, list[tuple[str, int]]] = field(default_factory=dict)  #: for each source with ids
    notes: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)  #: a message for each image that would not open
    paired: bool = False  #: whether the records' images have been looked for
    _faults: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def fault(self, kind: str, where: object) -> None:
        """Count one fault of a kind, such as "boxes of no area, dropped"."""
        self._faults[kind].append(str(where))

    def absorb(self, other: "Annotations", records: list[Record]) -> None:
        """Take on some of another reader's records, with all that it declared and noticed."""
        self.records += records
        self.classes |= other.classes
        self.category_ids |= other.category_ids
        self.notes += other.notes
        for kind, places in other._faults.items():
            self._faults[kind] += places

    def problems(self) -> list[str]:
        """One line for each kind of fault, with its count and the first places."""
        lines = [f"{kind}: {len(places):,} ({listed(places)})" for kind, places in self._faults.items()]
        return lines + self.unreadable


def listed(places: Sequence[str]) -> str:
    """The first few of some names, each once, for a message."""
    unique = list(dict.fromkeys(places))
    rest = len(unique) - _FILES_NAMED
    return ", ".join(unique[:_FILES_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


def too_many_boxes(where: object) -> RcnnError:
    return RcnnError(f"{where}: past the limit of {MAX_BOXES_PER_IMAGE:,} boxes an image")


def enclosing(xs: Sequence[float], ys: Sequence[float]) -> Corners:
    """The box around some points."""
    return min(xs), min(ys), max(xs), max(ys)


def around(x: float, y: float, width: float, height: float) -> Corners:
    """The box of this size with its centre at ``x, y``."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def turned(corners: Corners, degrees: float, pivot: tuple[float, float] | None = None) -> Corners:
    """The box around one that is turned clockwise about a point, by default its centre."""
    if not degrees:
        return corners
    x1, y1, x2, y2 = corners
    x0, y0 = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - x0, y - y0) for x in (x1, x2) for y in (y1, y2)]
    return enclosing([x0 + x * cos - y * sin for x, y in offsets], [y0 + x * sin + y * cos for x, y in offsets])


def turned_ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float) -> Corners:
    """The box around an ellipse that is turned about its centre."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return around(x, y, 2 * math.hypot(radius_x * cos, radius_y * sin), 2 * math.hypot(radius_x * sin, radius_y * cos))
