"""A labelled image, and a set of them."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from classic_rcnn.boxes import area, as_boxes, clip, sizes
from classic_rcnn.data import names
from classic_rcnn.data.images import DepthRule, ImageSource, load_image, pixel_digest, read_header, upright_pixels
from classic_rcnn.data.limits import MAX_CLASSES
from classic_rcnn.data.pixels import is_16_bit
from classic_rcnn.errors import RcnnError
from classic_rcnn.files import digest_of


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """One image and its objects. Sizes and boxes are in the pixels of the upright image."""

    id: int | str  #: the data set's own id, as COCO results name the image
    name: str  #: unique in its data set, for people to read
    path: Path | None  #: None for an image that is held in ``pixels``
    width: int
    height: int
    boxes: np.ndarray  #: float32 (N, 4)
    labels: np.ndarray  #: int64 (N,), indices into the data set's classes
    difficult: np.ndarray  #: bool (N,): trained on, but neither true nor false in evaluation
    crowd: np.ndarray  #: bool (N,): regions that give no positives and no negatives; these are difficult too
    areas: np.ndarray  #: float64 (N,), for COCO's size bands: the file's own figure, else the box's
    pixels: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"Sample({self.name!r}, {self.width}x{self.height}, boxes={len(self.boxes)})"

    def image(self, depth: DepthRule = "contrast") -> np.ndarray:
        """The image, RGB uint8 ``(height, width, 3)``. ``depth`` says how 16 bits become 8."""
        return load_image(self.source, depth)

    @property
    def source(self) -> Path | np.ndarray:
        source = self.path or self.pixels
        assert source is not None
        return source

    @property
    def has_objects(self) -> bool:
        """Whether any box is an object to learn from, and not a crowd."""
        return not self.crowd.all()

    @cached_property
    def digest(self) -> str:
        """A hash of the image's content."""
        if self.path is None:
            return pixel_digest(self.image())
        try:
            return digest_of(self.path)
        except OSError as error:
            raise RcnnError(f"{self.path}: cannot read the image: {error.strerror}") from None


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A sequence of samples with their class names."""

    classes: list[str]
    samples: list[Sample]
    category_ids: list[int]  #: the data set's own id for each class, as COCO results name it

    def __repr__(self) -> str:
        boxes = sum(len(sample.boxes) for sample in self)
        return f"Dataset(images={len(self)}, boxes={boxes}, classes={reprlib.repr(self.classes)})"

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Sample:
        return self.samples[index]

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    @property
    def has_objects(self) -> bool:
        return any(sample.has_objects for sample in self)

    def subset(self, indices: Iterable[int]) -> "Dataset":
        """The same classes, with only these samples."""
        return replace(self, samples=[self.samples[i] for i in indices])

    def with_classes(self, classes: Sequence[str]) -> "Dataset":
        """The same objects, relabelled so that ``classes`` come first and the data's other classes follow.

        Names match in any case. A class keeps its category id; one that the data lacks gets an unused id.
        """
        wanted = _checked_classes(classes)
        given = names.positions(wanted)
        merged = wanted + [name for name in self.classes if names.fold(name) not in given]
        position = names.positions(merged)
        new_label = np.array([position[names.fold(name)] for name in self.classes], np.int64)
        samples = self.samples
        if (new_label != np.arange(len(new_label))).any():
            samples = [replace(sample, labels=new_label[sample.labels]) for sample in samples]
        return Dataset(merged, samples, names.category_ids(merged, zip(self.classes, self.category_ids, strict=True)))

    @classmethod
    def from_arrays(
        cls,
        images: Iterable[ImageSource],
        boxes: Iterable[ArrayLike],
        labels: Iterable[ArrayLike],
        classes: Sequence[str] | None = None,
    ) -> "Dataset":
        """A data set from, for each image, its ``(N, 4)`` boxes in pixels and its N labels.

        Labels are class names, or indices into ``classes``. Without ``classes``, the names are sorted, and
        indices name themselves. Boxes are clipped to their image. Image ids count from 1.
        """
        images, boxes = list(images), list(boxes)
        rows = [np.asarray(row, dtype=object).ravel().tolist() for row in labels]
        if not len(images) == len(boxes) == len(rows):
            raise RcnnError(
                f"give boxes and labels for each image; got {len(images)} images, "
                f"{len(boxes)} arrays of boxes and {len(rows)} of labels"
            )
        class_list = _infer_classes(rows) if classes is None else _checked_classes(classes)
        position = names.positions(class_list)
        samples = []
        for index, (image, image_boxes, row) in enumerate(zip(images, boxes, rows, strict=True)):
            try:
                indices = np.array([_label_index(label, position) for label in row], np.int64)
                samples.append(_sample_from_arrays(index, image, as_boxes(image_boxes), indices))
            except (ValueError, TypeError) as error:
                raise RcnnError(f"images[{index}]: {error}") from None
        return cls(class_list, samples, names.category_ids(class_list, []))


def _checked_classes(classes: Sequence[str]) -> list[str]:
    if isinstance(classes, str) or not all(isinstance(name, str) and name.strip() for name in classes):
        raise RcnnError(f"classes must be a list of names; got {classes!r}")
    if len(names.positions(classes)) < len(classes):
        raise RcnnError(f"classes must differ in more than letter case; got {list(classes)}")
    return [names.tidy(name) for name in classes]


def _infer_classes(rows: list[list[Any]]) -> list[str]:
    labels = [label for row in rows for label in row]
    if all(isinstance(label, str) for label in labels):
        spellings = {names.fold(label): label for label in reversed(labels)}
        return _checked_classes([spellings[key] for key in sorted(spellings)])
    if all(isinstance(label, int | float | np.number) and 0 <= label < MAX_CLASSES for label in labels):
        return [str(index) for index in range(int(max(labels)) + 1)]
    raise RcnnError(f"labels must be all class names, or all indices from 0 to {MAX_CLASSES - 1:,}")


def _label_index(label: Any, position: Mapping[str, int]) -> int:
    index = position.get(names.fold(label), -1) if isinstance(label, str) else label
    if index not in range(len(position)):
        raise RcnnError(f"label {label!r} is neither the name nor the index of one of the {len(position)} classes")
    return int(index)


def _sample_from_arrays(index: int, image: ImageSource, boxes: np.ndarray, labels: np.ndarray) -> Sample:
    if isinstance(image, str | PathLike):
        path, pixels = Path(image), None
        width, height = read_header(Path(image)).upright_size
    else:
        original = upright_pixels(image)
        converted = load_image(original)
        path, pixels = None, original.copy() if is_16_bit(original) else converted  # the model picks the depth rule
        height, width = pixels.shape[:2]
    if len(boxes) != len(labels):
        raise RcnnError(f"{len(boxes)} boxes, but {len(labels)} labels")
    if len(boxes) and boxes.max() <= 1 and (boxes % 1).any():
        raise RcnnError("the boxes run from 0 to 1; give them in pixels")
    inside = clip(boxes, width, height)
    sound = np.isfinite(boxes).all(axis=1) & (sizes(inside) > 0).all(axis=1)
    if not sound.all():
        raise RcnnError(f"box {boxes[~sound][0].tolist()} has no area in the {width}x{height} image; give x1 y1 x2 y2")
    name = f"image-{index + 1:06}{path.suffix if path else '.png'}"
    difficult, crowd = np.zeros((2, len(boxes)), bool)
    return Sample(index + 1, name, path, width, height, inside, labels, difficult, crowd, area(inside), pixels)
