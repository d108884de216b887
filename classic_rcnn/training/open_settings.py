"""Deriving the settings that a recipe leaves at ``auto`` from the training boxes.

Each value is rounded coarsely, so that a few more images seldom change it and outdate what is cached.
"""

from typing import Any

import numpy as np

from classic_rcnn.boxes import area, centres, iou, sizes
from classic_rcnn.data.dataset import Dataset
from classic_rcnn.features.views import views_of
from classic_rcnn.recipe import Recipe

_TOO_SMALL, _COMFORTABLE = 22, 36  # an object's side, in the backbone's input pixels; a cell of the map has 14
_OVERLAPS = (0.125, 0.25, 0.5)


def derive(data: Dataset, recipe: Recipe) -> dict[str, Any]:
    """A value for each setting of the data's that is ``auto``. Difficult objects and crowds have no say."""
    if "auto" not in (value for key, value in recipe.flat().items() if key != "features.precision"):
        return {}
    objects = [(sample, ~(sample.difficult if not sample.difficult.all() else sample.crowd)) for sample in data]
    boxes = np.vstack([sample.boxes[own] for sample, own in objects])
    labels = np.concatenate([sample.labels[own] for sample, own in objects])
    longest = np.concatenate([np.full(own.sum(), max(sample.width, sample.height)) for sample, own in objects])
    chosen: dict[str, Any] = {}

    def choose(values: dict[str, Any]) -> Recipe:
        chosen.update({key: value for key, value in values.items() if recipe.flat()[key] == "auto"})
        return recipe.override(chosen)

    size = recipe.pooling.size
    zoom = choose({"pooling.zoom": _zoom(boxes, labels, longest, size)}).pooling.zoom
    reach = np.percentile(sizes(boxes).max(axis=1), 99) * float(zoom) / size
    tiled = choose({"pooling.overlap": next((share for share in _OVERLAPS if share >= reach), _OVERLAPS[-1])})

    counts, least_sides, neighbours = [], [], []
    for sample, own in objects:
        views, middle = views_of(sample.width, sample.height, tiled), centres(sample.boxes[own])
        windows = np.array([view.window for view in views[1:] or views])
        counts.append(
            ((middle >= windows[:, None, :2]) & (middle < windows[:, None, 2:])).all(axis=2).sum(axis=1).max()
        )
        searched = min(recipe.proposals.size / np.sqrt(np.prod(views[-1].size)), 1)
        least_sides.append(searched * sizes(sample.boxes[own]).min(axis=1))
        neighbours.append(_nearest_of_its_class(sample.boxes[own], sample.labels[own]))
    most = np.percentile(counts, 95)
    choose(
        {
            "proposals.min_size": next(
                side for side in (20, 10, 5, 0) if 1.5 * side <= np.percentile(np.concatenate(least_sides), 5)
            ),
            "proposals.limit": 1500 if most <= 12 else 3000,
            "nms.max_candidates": int(np.clip(100 * np.ceil(0.4 * most), 300, 2000)),
            # NMS must spare an object from its neighbours, all but the closest few.
            "nms.iou": round(float(np.clip(np.percentile(np.concatenate(neighbours), 97), 0.3, 0.6)) * 20) / 20,
        }
    )
    return chosen


def _zoom(boxes: np.ndarray, labels: np.ndarray, longest: np.ndarray, size: int) -> float:
    """0 if the smaller classes are large enough in the whole view; else the zoom for tiles, a power of root two."""

    def small(sides: np.ndarray) -> float:
        typical = [np.median(sides[labels == label]) for label in np.unique(labels)]
        return float(min(np.percentile(typical, 25, method="lower"), np.median(sides)))

    sides = np.sqrt(area(boxes))
    if small(sides * size / longest) >= _TOO_SMALL:
        return 0.0
    return round(min(2 ** (round(2 * np.log2(_COMFORTABLE / small(sides))) / 2), 4.0), 3)


def _nearest_of_its_class(boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each object's greatest IoU with another of its class; of very many, the first thousand."""
    overlaps = iou(boxes[:1000], boxes) * (labels[:1000, None] == labels)
    np.fill_diagonal(overlaps, 0)
    return overlaps.max(axis=1, initial=0)
