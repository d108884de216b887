"""Deriving the settings that a recipe leaves at ``auto`` from the training boxes.

Each value is rounded coarsely, so that a few more images seldom change it and outdate what is cached.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from classic_rcnn.boxes import area, centres, iou, sizes
from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.resizing import STRIDE, input_zoom
from classic_rcnn.data.tiles import View, views_of
from classic_rcnn.recipe import schedule
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import resolved

_TOO_SMALL, _COMFORTABLE = 22, 36  # an object's side, in the backbone's input pixels; a cell of the map has 14
_ROOMY = 40  # the side at which a larger input stops paying for its time
_VIEW_SIZES, _LARGEST_FOR_ROOM = (518, 616, 728, 868, 1022), 728
_CELLS_AN_OBJECT = 2.5  # across it, on the map of Fast R-CNN


@dataclass(frozen=True)
class _Objects:
    """The objects of one image that have a say."""

    size: tuple[int, int]
    boxes: np.ndarray
    labels: np.ndarray

    def views(self, recipe: Recipe) -> list[View]:
        """The tiles, or else the whole view."""
        views = views_of(*self.size, recipe)
        return views[1:] or views


def derive(data: Dataset, recipe: Recipe, on_card: bool = False) -> dict[str, Any]:
    """A value for each of the data's settings that is ``auto``. The data must have an object."""
    rules: dict[str, Callable[[list[_Objects], Recipe], float]] = {  # each may use the values before it
        "pooling.size": _view_size,
        "pooling.zoom": _zoom,
        "pooling.image_side": _image_side,
        "pooling.overlap": _overlap,
        "roi.size": lambda images, _: _input_size(images, on_card),
        "rpn.smallest_anchor": _smallest_anchor,
        "rpn.largest_anchor": _largest_anchor,
        "finetune.iterations": lambda _, recipe: schedule.iterations(len(data), recipe, on_card),
        "finetune.step": lambda _, recipe: schedule.step(recipe),
        "finetune.rate": lambda _, recipe: 0.003 if schedule.is_short(recipe) else 0.001,
        "rpn.rate": lambda _, recipe: 10 if schedule.is_short(recipe) else 1,
        "roi.head_rate": lambda _, recipe: 2 if schedule.is_short(recipe) else 1,
        "roi.warm_up": lambda _, recipe: schedule.warm_up(recipe),
        "roi.max_gradient": lambda _, recipe: 5 if schedule.is_short(recipe) else 0,
        "proposals.min_size": _least_box,
        "proposals.limit": _proposal_limit,
        "localiser.iterations": lambda _, recipe: schedule.localiser_iterations(
            sum(len(views_of(sample.width, sample.height, recipe)) for sample in data), recipe
        ),
        "svm.passes": _passes,
        # With few objects, lean on what holds for every class, and get the most from each object.
        "pooling.likeness": lambda images, _: _by_count(images, few=4, many=1.5, digits=1),
        "regression.penalty": lambda images, _: _by_count(images, few=500, many=3000, digits=-2),
        "regression.per_object": lambda images, _: int(_by_count(images, few=100, many=16, digits=0)),
        "nms.max_candidates": _candidates,
        # Hopeless candidates add a little recall, and cost time for every class.
        "nms.min_margin": lambda images, _: -2.0 if len(data.classes) <= 5 else -1.1,
        "nms.iou": _nms_iou,
        "nms.vote_iou": lambda _, recipe: min(round(resolved(recipe.nms.iou) + 0.1, 2), 1.0),
    }
    only_difficult = all(sample.difficult.all() for sample in data)
    clear = ((sample, ~(sample.crowd if only_difficult else sample.difficult)) for sample in data)
    images = [_Objects((s.width, s.height), s.boxes[own], s.labels[own]) for s, own in clear if own.any()]
    chosen: dict[str, Any] = {}
    for key, rule in rules.items():
        if recipe.flat()[key] == "auto":
            chosen[key] = rule(images, recipe.override(chosen))
    return chosen


def _sides(images: list[_Objects], zooms: list[float]) -> tuple[np.ndarray, np.ndarray]:
    """Each object's side with its image so zoomed, and each class's median side."""
    labels = np.concatenate([image.labels for image in images])
    sides = np.concatenate([zoom * np.sqrt(area(image.boxes)) for zoom, image in zip(zooms, images, strict=True)])
    return sides, np.array([np.median(sides[labels == label]) for label in np.unique(labels)])


def _small_side(images: list[_Objects], zooms: list[float]) -> float:
    """The side of a typical object of the smaller classes."""
    sides, typical = _sides(images, zooms)
    return float(min(np.percentile(typical, 25, method="lower"), np.median(sides)))


def _view_size(images: list[_Objects], _: Recipe) -> int:
    """The smallest input that gives the objects room. Where even the largest leaves some too small, tiles take over."""
    zooms = [1 / max(image.size) for image in images]
    small = _small_side(images, zooms)
    typical = np.sqrt(small * np.median(_sides(images, zooms)[0]))
    fitting = (s for s in _VIEW_SIZES if s * small >= _TOO_SMALL and (s * typical >= _ROOMY or s >= _LARGEST_FOR_ROOM))
    return next(fitting, _VIEW_SIZES[0])


def _image_side(images: list[_Objects], recipe: Recipe) -> int:
    """The median, to two digits. A model without tiles resizes every image anyway."""
    return int(float(f"{np.median([max(image.size) for image in images]):.2g}")) if recipe.pooling.zoom else 0


def _zoom(images: list[_Objects], recipe: Recipe) -> float:
    """0 if the smaller classes are large enough in the whole view; else the zoom for tiles, a power of root two."""
    if _small_side(images, [resolved(recipe.pooling.size) / max(image.size) for image in images]) >= _TOO_SMALL:
        return 0.0
    return round(min(2 ** (round(2 * np.log2(_COMFORTABLE / _small_side(images, [1] * len(images)))) / 2), 4.0), 3)


def _input_zooms(images: list[_Objects], shorter_side: int) -> list[float]:
    return [float(input_zoom(image.size, shorter_side)[0]) for image in images]


def _input_size(images: list[_Objects], on_card: bool) -> int:
    """The papers' 600 on a card, and less on a CPU; but enough for the smaller classes to cover a few cells."""
    needed = 600 * _CELLS_AN_OBJECT * STRIDE / _small_side(images, _input_zooms(images, 600))
    return int(np.clip(80 * round(needed / 80), 600 if on_card else 320, 1200))


def _smallest_anchor(images: list[_Objects], recipe: Recipe) -> int:
    """A power of two that reaches the smaller classes, and the smallest quarter of the objects, with room above."""
    sides, typical = map(np.log2, _sides(images, _input_zooms(images, resolved(recipe.roi.size))))
    power = min(np.floor(np.percentile(typical, 25, method="lower")), np.rint(np.percentile(sides, 25)))
    return int(2 ** max(min(power, np.floor(np.log2(resolved(recipe.roi.size))) - 2), 3))


def _largest_anchor(images: list[_Objects], recipe: Recipe) -> int:
    """A power of two that reaches the larger classes, and the largest tenth of the objects, and fits in an image."""
    sides, typical = map(np.log2, _sides(images, _input_zooms(images, resolved(recipe.roi.size))))
    power = max(np.ceil(np.percentile(typical, 75, method="higher")), np.rint(np.percentile(sides, 90)))
    fitting = int(2 ** min(power, np.floor(np.log2(resolved(recipe.roi.size)))))
    return max(fitting, 2 * resolved(recipe.rpn.smallest_anchor))


def _overlap(images: list[_Objects], recipe: Recipe) -> float:
    """Enough for nearly every object to lie whole in some tile. Larger ones are left to the whole view."""
    longest = np.percentile(np.concatenate([sizes(image.boxes).max(axis=1) for image in images]), 99)
    needed = longest * resolved(recipe.pooling.zoom) / resolved(recipe.pooling.size)
    return next((share for share in (0.125, 0.25) if share >= needed), 0.5)


def _least_box(images: list[_Objects], recipe: Recipe) -> int:
    """Well under the shorter side of the small objects, in the pixels that the search sees."""
    if recipe.reads("rpn"):
        return min(STRIDE, resolved(recipe.rpn.smallest_anchor) // 2)
    shrink = [min(recipe.proposals.size / np.sqrt(np.prod(image.views(recipe)[0].size)), 1) for image in images]
    sides = np.concatenate([by * sizes(image.boxes).min(axis=1) for by, image in zip(shrink, images, strict=True)])
    return next(least for least in (20, 10, 5, 0) if 1.5 * least <= np.percentile(sides, 5))


def _crowding(images: list[_Objects], recipe: Recipe) -> float:
    """How many objects a crowded view holds."""

    def most(image: _Objects) -> int:
        windows, middles = np.array([view.window for view in image.views(recipe)])[:, None], centres(image.boxes)
        return int(((middles >= windows[..., :2]) & (middles < windows[..., 2:])).all(axis=2).sum(axis=1).max())

    return float(np.percentile([most(image) for image in images], 95))


def _proposal_limit(images: list[_Objects], recipe: Recipe) -> int:
    """A search needs over a thousand boxes to hit each object. The localiser needs a few for each."""
    if recipe.proposals.engine != "localiser":
        return 1500 if _crowding(images, recipe) <= 12 else 3000
    return int(np.clip(100 * np.ceil(0.06 * _crowding(images, recipe)), 100, 1000))


def _candidates(images: list[_Objects], recipe: Recipe) -> int:
    """Forty for each object of a crowded view."""
    return int(np.clip(100 * np.ceil(0.4 * _crowding(images, recipe)), 300, 2000))


def _by_count(images: list[_Objects], few: float, many: float, digits: int) -> float:
    """``few`` for up to 20 objects, ``many`` from 1,000, and a power law between."""
    count = sum(len(image.boxes) for image in images)
    return round(float(np.exp(np.interp(np.log(count), np.log([20, 1000]), np.log([few, many])))), digits)


def _passes(images: list[_Objects], recipe: Recipe) -> int:
    """Few images give few negatives a pass, and a pass over them costs little."""
    return int(np.clip(100 // sum(len(image.views(recipe)) for image in images), 1, 4))


def _nms_iou(images: list[_Objects], recipe: Recipe) -> float:
    """High enough to spare all but the closest few objects from their neighbours of the same class."""
    nearest = []
    for image in images:
        overlaps = iou(image.boxes[:1000], image.boxes) * (image.labels[:1000, None] == image.labels)
        np.fill_diagonal(overlaps, 0)
        nearest.append(overlaps.max(axis=1))
    least = 0.4 if recipe.has_localiser else 0.3  # its boxes for one object lie closer together than a search's
    return round(20 * float(np.clip(np.percentile(np.concatenate(nearest), 95), least, 0.6))) / 20
