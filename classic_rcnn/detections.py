"""What a detector finds in one image."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, overload

import numpy as np
from PIL import Image

from classic_rcnn.data.images import ImageSource, load_image
from classic_rcnn.data.names import fold, positions
from classic_rcnn.errors import RcnnError

#: One score threshold for every class, or one for each: by name, or in the order of the classes.
MinScore = float | Mapping[str, float] | np.ndarray

_NOTEBOOK_SIDE = 1000  # pixels; a notebook stores every picture that it shows


def thresholds(classes: Sequence[str], min_score: MinScore | None, default: MinScore = 0.5) -> np.ndarray:
    """The score threshold of each class. ``default`` holds for None, and for the classes that a mapping leaves out."""
    if min_score is None:
        return thresholds(classes, default)
    given: Any = min_score
    if isinstance(min_score, Mapping):
        given, position = thresholds(classes, default).tolist(), positions(classes)
        for name, score in min_score.items():
            if not isinstance(name, str) or fold(name) not in position:
                raise RcnnError(f"a threshold names the class {name!r}, but the classes are: {', '.join(classes)}")
            given[position[fold(name)]] = score
    try:
        values = np.asarray(given)
        if values.dtype.kind in "iuf" and not np.isnan(values).any() and values.shape in ((), (len(classes),)):
            return np.full(len(classes), values, np.float64)
    except ValueError:  # NumPy refuses a ragged list
        pass
    raise RcnnError(f"min_score is one number, or one for each of the {len(classes)} classes; got {min_score!r}")


class Detection(NamedTuple):
    """One object that was found."""

    name: str
    score: float
    box: np.ndarray  #: float32 ``x1 y1 x2 y2``
    label: int


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """Boxes float32 ``(N, 4)``, scores float64 ``(N,)``, and labels int64 ``(N,)`` that index ``classes``."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    classes: Sequence[str] = ()  #: without these, each class is named by its label
    image: np.ndarray | None = None  #: the RGB pixels that were searched, for :meth:`draw` and :meth:`crops`

    @classmethod
    def empty(cls) -> "Detections":
        return cls(np.zeros((0, 4), np.float32), np.zeros(0), np.zeros(0, np.int64))

    @classmethod
    def concatenate(cls, parts: Iterable["Detections"]) -> "Detections":
        """The boxes, scores and labels of all the parts, without classes or an image."""
        columns = zip(*((part.boxes, part.scores, part.labels) for part in (cls.empty(), *parts)), strict=True)
        boxes, scores, labels = map(np.concatenate, columns)
        return cls(boxes, scores, labels)

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Detection]:
        return map(Detection, self.names, self.scores.tolist(), self.boxes, self.labels.tolist())

    @overload
    def __getitem__(self, rows: int) -> Detection: ...
    @overload
    def __getitem__(self, rows: slice | Sequence[int] | np.ndarray) -> "Detections": ...
    def __getitem__(self, rows: Any) -> "Detection | Detections":
        """An index gives one detection. A mask, a slice or a list of indices gives ``Detections``."""
        try:
            picked = np.arange(len(self))[rows]
        except (IndexError, TypeError, ValueError):
            picked = None
        if picked is None or picked.ndim > 1:
            raise RcnnError(
                f"pick from these {len(self)} detections by an index, a slice, or a mask with a value for each, "
                f"as in found[found.scores > 0.8]; got {rows!r:.60}"
            )
        return self.select(picked) if picked.ndim else next(iter(self.select(picked[None])))

    def __repr__(self) -> str:
        counts = [f"{count} {name}" for name, count in self.counts().items()]
        return f"Detections({', '.join(counts[:6] + ['...'] * (len(counts) > 6)) or 'none'})"

    @property
    def names(self) -> list[str]:
        """The class of each detection."""
        classes = self._class_names()
        return [classes[label] for label in self.labels.tolist()]

    def counts(self) -> dict[str, int]:
        """How many there are of each class that was found, the commonest first."""
        classes, counts = self._class_names(), np.bincount(self.labels)
        return {classes[label]: int(counts[label]) for label in np.argsort(-counts, kind="stable") if counts[label]}

    def select(self, rows: np.ndarray) -> "Detections":
        """The detections picked by a mask or an index array."""
        return Detections(self.boxes[rows], self.scores[rows], self.labels[rows], self.classes, self.image)

    def above(self, min_score: MinScore) -> "Detections":
        """The detections that reach their class's threshold. A class that a mapping leaves out is kept whole."""
        classes = self._class_names(len(min_score) if isinstance(min_score, np.ndarray) and min_score.ndim else 0)
        return self.select(self.scores >= thresholds(classes, min_score, -np.inf)[self.labels])

    def to_dicts(self) -> list[dict[str, Any]]:
        """A ``{"class", "score", "box"}`` of plain Python values for each detection, ready for JSON or pandas."""
        return [{"class": one.name, "score": one.score, "box": one.box.tolist()} for one in self]

    def crops(self, image: ImageSource | None = None) -> list[np.ndarray]:
        """A copy of the pixels in each box, from the image that was searched or from ``image``."""
        pixels = self._pixels(image)
        size = np.array(pixels.shape[1::-1])
        starts = np.clip(self.boxes[:, :2].round(), 0, size - 1).astype(int)
        ends = np.clip(self.boxes[:, 2:].round(), starts + 1, size).astype(int)
        return [pixels[y1:y2, x1:x2].copy() for (x1, y1), (x2, y2) in zip(starts, ends, strict=True)]

    def draw(self, image: ImageSource | None = None) -> Image.Image:
        """A picture of the detections, on the image that was searched or on ``image``."""
        from classic_rcnn.report.drawing import draw_detections

        return Image.fromarray(draw_detections(self._pixels(image), self, self._class_names()))

    def _repr_png_(self) -> bytes | None:
        """The picture that a notebook shows."""
        if self.image is None:
            return None
        picture, content = Image.fromarray(self.image), io.BytesIO()
        picture.thumbnail((_NOTEBOOK_SIDE, _NOTEBOOK_SIDE))
        zoom = max(picture.size) / max(self.image.shape[:2])
        replace(self, boxes=self.boxes * zoom).draw(picture).save(content, "PNG")
        return content.getvalue()

    def _class_names(self, at_least: int = 0) -> Sequence[str]:
        return self.classes or [str(label) for label in range(max(self.labels.max(initial=-1) + 1, at_least))]

    def _pixels(self, image: ImageSource | None) -> np.ndarray:
        if image is not None:
            return load_image(image)
        if self.image is None:
            raise RcnnError("these detections hold no image; pass one, as in found.draw(image) or found.crops(image)")
        return self.image
