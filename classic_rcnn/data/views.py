"""The unit of training: one view of a labelled image, with the ground truth that falls in it."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from classic_rcnn.boxes import area, clip, sizes
from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.data.tiles import View, views_of
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.threads import Result

_LEAST_VISIBLE = 0.5

_last_read = threading.local()  # a worker takes several views of one image before the next image


@dataclass(frozen=True)
class Truth:
    """An image's objects, difficult ones included, and the regions (crowds) that give no negatives.

    The four are all NumPy arrays, or all tensors.
    """

    boxes: Any
    labels: Any
    ignored: Any
    ignored_labels: Any


@dataclass(frozen=True, eq=False)
class SampleView:
    number: int  #: the image's place in its data set
    sample: Sample
    view: View

    @property
    def content(self) -> tuple[str, tuple[int, ...]]:
        """What fixes the pixels."""
        return self.sample.digest, self.view.window

    def image(self) -> np.ndarray:
        if getattr(_last_read, "digest", None) != self.sample.digest:
            _last_read.image, _last_read.digest = self.sample.image(), self.sample.digest
        return self.view.crop(_last_read.image)

    @cached_property
    def truth(self) -> Truth:
        """In the view's pixels. Slivers of objects, and those that are left to other views, are ignored."""
        whole, labels = self.sample.boxes, self.sample.labels
        boxes = clip(whole - self.view.origin, *self.view.size)
        clear = (area(boxes) >= _LEAST_VISIBLE * area(whole)) & (sizes(whole).max(axis=1) >= self.view.least_side)
        objects = clear & ~self.sample.crowd
        ignored = ~objects & (area(boxes) > 0)
        return Truth(boxes[objects], labels[objects], boxes[ignored], labels[ignored])


def sample_views(data: Dataset, recipe: Recipe) -> list[SampleView]:
    """Every view of every image, an image's views one after another."""
    return [
        SampleView(number, sample, view)
        for number, sample in enumerate(data)
        for view in views_of(sample.width, sample.height, recipe)
    ]


def by_image(views: Iterable[SampleView], results: Iterable[Result]) -> Iterator[list[tuple[SampleView, Result]]]:
    """Pair each view with its result, and gather the pairs into one list an image."""
    for _, pairs in groupby(zip(views, results, strict=True), key=lambda pair: pair[0].number):
        yield list(pairs)


def in_whole_images(views: Iterable[SampleView], boxes: Iterable[np.ndarray]) -> list[np.ndarray]:
    """The boxes of all the views of each image, in the image's pixels."""
    return [np.vstack([some + view.view.origin for view, some in pairs]) for pairs in by_image(views, boxes)]
