"""What a format's reader yields: labels as the files give them, before any cleaning."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from classic_rcnn.data.names import image_stem, path_parts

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
    relative: bool = False  #: coordinates run from 0 to 1
    inclusive: bool = False  #: coordinates are 1-based and include the last pixel, as in VOC

    def name_image(self, written: str) -> None:
        """Take the image name that a label file holds. It may be stale, so the file's own comes first."""
        name = "".join(path_parts(written)[-1:])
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
    _faults: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def fault(self, kind: str, where: object) -> None:
        """Count one fault of a kind, such as "boxes of no area, dropped"."""
        self._faults[kind].append(str(where))

    def problems(self) -> list[str]:
        """One line for each kind of fault, with its count and the first places."""
        lines = [f"{kind}: {len(places):,} ({listed(places)})" for kind, places in self._faults.items()]
        return lines + self.unreadable


def listed(places: Sequence[str]) -> str:
    """The first few of some names, each once, for a message."""
    unique = list(dict.fromkeys(places))
    rest = len(unique) - _FILES_NAMED
    return ", ".join(unique[:_FILES_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


def enclosing(xs: Sequence[float], ys: Sequence[float]) -> Corners:
    """The box around some points."""
    return min(xs), min(ys), max(xs), max(ys)


def around(x: float, y: float, width: float, height: float) -> Corners:
    """The box of this size with its centre at ``x, y``."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
