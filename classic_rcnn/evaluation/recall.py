"""How well region proposals cover the objects (Uijlings et al. 2013, section 5)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from classic_rcnn.boxes import iou
from classic_rcnn.data.dataset import Dataset

_BUDGETS = (100, 300, 500, 1000, 2000)
_MIN_IOU = 0.5


def recall_curve(dataset: Dataset, proposals: Sequence[np.ndarray]) -> dict[int, float]:
    """The share of objects that the first so many boxes cover, from one box to the most that any image has."""
    needed = []
    for sample, boxes in zip(dataset, proposals, strict=True):
        covers = iou(sample.boxes[~sample.difficult], boxes) >= _MIN_IOU
        needed += [row.argmax() + 1 if row.any() else np.inf for row in covers]
    most = max([1, *map(len, proposals)])
    counts = {*np.geomspace(1, most, 60).round().astype(int).tolist(), *(n for n in _BUDGETS if n < most)}
    return {count: float(np.mean(np.array(needed) <= count)) for count in sorted(counts)} if needed else {}


def proposal_quality(dataset: Dataset, proposals: Sequence[np.ndarray]) -> dict[str, Any]:
    """Measure proposals, one array of boxes for each sample, best first. Difficult objects are left out.

    ``recall`` is the share of objects that some box overlaps by IoU 0.5 or more, and ``recall_at`` the same
    for the first so many boxes. ``mabo`` is each object's best IoU, averaged within each class and then over
    the classes. All three hold None where there are no objects.
    """
    labels: list[int] = []
    best: dict[int | None, list[float]] = {budget: [] for budget in (*_BUDGETS, None)}
    for sample, boxes in zip(dataset, proposals, strict=True):
        labels.extend(sample.labels[~sample.difficult])
        overlap = iou(sample.boxes[~sample.difficult], boxes)
        for budget, so_far in best.items():
            so_far.extend(overlap[:, :budget].max(axis=1, initial=0.0))

    def recall(budget: int | None) -> float | None:
        return float(np.mean(np.array(best[budget]) >= _MIN_IOU)) if labels else None

    per_class = [np.mean(best[None], where=np.equal(labels, label)) for label in np.unique(labels)]
    return {
        "images": len(dataset),
        "boxes_per_image": sum(map(len, proposals)) / max(len(dataset), 1),
        "recall": recall(None),
        "mabo": float(np.mean(per_class)) if labels else None,
        "recall_at": {str(budget): recall(budget) for budget in _BUDGETS},
    }
