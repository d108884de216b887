"""A labelled image, and a set of them."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from classic_rcnn.data.images import load_image, pixel_digest


@dataclass(frozen=True, eq=False)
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

    def image(self) -> np.ndarray:
        """The image, RGB uint8 ``(height, width, 3)``."""
        source = self.path or self.pixels
        assert source is not None
        return load_image(source)

    @cached_property
    def digest(self) -> str:
        """A hash of the image's content."""
        if self.path is None:
            return pixel_digest(self.image())
        return hashlib.sha256(self.path.read_bytes()).hexdigest()


@dataclass(frozen=True, eq=False)
class Dataset:
    """A sequence of samples with their class names."""

    classes: list[str]
    samples: list[Sample]
    category_ids: list[int]  #: the data set's own id for each class, as COCO results name it

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Sample:
        return self.samples[index]

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    def subset(self, indices: Iterable[int]) -> "Dataset":
        """The same classes, with only these samples."""
        return replace(self, samples=[self.samples[i] for i in indices])
