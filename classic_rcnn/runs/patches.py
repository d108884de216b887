"""The unit of cached work: one view of one image, with the ground truth that falls in it."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TypeVar

import numpy as np

from classic_rcnn.boxes import area, clip, sizes
from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.data.tiles import View, views_of
from classic_rcnn.proposals import for_recipe
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.runs.cache import Cache, fingerprint
from classic_rcnn.runs.machine import Machine
from classic_rcnn.training.matching import Truth

Result = TypeVar("Result")

PROPOSALS_VERSION = 1
_LEAST_VISIBLE = 0.5

_last_read = threading.local()  # a worker takes several steps, or several views, on one image before the next


@dataclass(frozen=True, eq=False)
class Patch:
    number: int  #: the image's place in its data set
    sample: Sample
    view: View

    @property
    def content(self) -> tuple[str, tuple[int, ...]]:
        """What fixes the pixels, for a fingerprint."""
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


def patches_of(data: Dataset, recipe: Recipe) -> list[Patch]:
    return [
        Patch(number, sample, view)
        for number, sample in enumerate(data)
        for view in views_of(sample.width, sample.height, recipe)
    ]


def by_image(patches: Iterable[Patch], results: Iterable[Result]) -> Iterator[tuple[Sample, list[Result]]]:
    """Gather one result a patch into one list an image."""
    pairs = zip(patches, results, strict=True)
    for (_, sample), group in groupby(pairs, key=lambda pair: (pair[0].number, pair[0].sample)):
        yield sample, [result for _, result in group]


def boxes_by_image(
    patches: Sequence[Patch], boxes_of: Callable[[Patch], np.ndarray], machine: Machine
) -> list[np.ndarray]:
    """The boxes of all the views of each image, in the image's pixels."""
    found = machine.map(lambda patch: boxes_of(patch) + patch.view.origin, patches, "proposals")
    return [np.vstack(views) for _, views in by_image(patches, found)]


def search_key(patch: Patch, recipe: Recipe) -> str:
    return fingerprint("proposals", PROPOSALS_VERSION, patch.content, for_recipe.search_options(recipe))


def proposals_of(patch: Patch, recipe: Recipe, cache: Cache) -> np.ndarray:
    """A patch's proposals. The whole search is cached, so that every ``proposals.limit`` shares it."""
    found = cache.fetch(search_key(patch, recipe), lambda: {"boxes": for_recipe.search(patch.image(), recipe)})["boxes"]
    return for_recipe.choose(found, recipe)
