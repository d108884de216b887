"""Labelling boxes by their overlap with the ground truth. Each stage has its own thresholds.

The rules for networks take NumPy arrays or tensors, and never make the host wait for a card.
"""

import numpy as np

from classic_rcnn.boxes import Array, area, intersection, iou, library_of
from classic_rcnn.data.views import Truth

BACKGROUND, IGNORED = -1, -2
_INSIDE = 0.5  # a box with more than this share of its area in an ignored region teaches nothing
_TIE = 1e-6  # of IoU: the rounding of corners must not choose between anchors that overlap an object equally

Pairs = tuple[np.ndarray, np.ndarray]  #: the numbers of some boxes, and of the object of each


def best_match(boxes: Array, objects: Array) -> tuple[Array, Array]:
    """For each box, the index of the object that it overlaps most, and that IoU; 0 and 0 with no objects."""
    library = library_of(boxes)
    if len(objects) == 0:
        return library.zeros_like(boxes[:, 0], dtype=library.int64), library.zeros_like(boxes[:, 0])
    overlaps = iou(objects, boxes)
    return overlaps.argmax(0), library.amax(overlaps, 0)


def window_labels(boxes: Array, truth: Truth, positive_iou: float, background_iou: float = 0) -> Array:
    """Fine-tuning (section 2.3): the class of the best object from ``positive_iou`` up, else BACKGROUND.

    Fast R-CNN (its section 2.3) also ignores a box that overlaps none of its image's objects by ``background_iou``.
    """
    where, (index, overlap) = library_of(boxes).where, best_match(boxes, truth.boxes)
    labels = where(_inside(boxes, truth.ignored), IGNORED, BACKGROUND)
    if len(truth.boxes) == 0:
        return labels
    return where(overlap >= positive_iou, truth.labels[index], where(overlap < background_iou, IGNORED, labels))


def anchor_labels(
    anchors: Array, truth: Truth, size: tuple[int, int], positive_iou: float, negative_iou: float
) -> Array:
    """The RPN (Faster R-CNN, section 3.1.2): 0 for an object, else BACKGROUND or IGNORED.

    Positive are the anchors from ``positive_iou`` up and each object's best, ties included. Anchors that cross the
    border of an image of this size take no part.
    """
    library, (x1, y1, x2, y2) = library_of(anchors), anchors.T
    within = (x1 >= 0) & (y1 >= 0) & (x2 <= size[0]) & (y2 <= size[1])
    labels = library.where(within & ~_inside(anchors, truth.ignored), BACKGROUND, IGNORED)
    if len(truth.boxes) == 0:
        return labels
    overlaps = iou(truth.boxes, anchors) * within
    overlap, each_objects_best = library.amax(overlaps, 0), library.amax(overlaps, 1)[:, None]
    is_best = ((overlaps >= each_objects_best - _TIE) & (overlaps > 0)).any(0)
    return library.where(is_best | (overlap >= positive_iou), 0, library.where(overlap < negative_iou, labels, IGNORED))


def svm_negatives(boxes: np.ndarray, truth: Truth, classes: int, negative_iou: float) -> np.ndarray:
    """SVMs (section 2.3): bool ``(N, classes)``, true where IoU with every object *of that class* is too low."""
    negative = np.ones((len(boxes), classes), bool)
    for label in np.union1d(truth.labels, truth.ignored_labels):
        _, overlap = best_match(boxes, truth.boxes[truth.labels == label])
        clear = ~_inside(boxes, truth.ignored[truth.ignored_labels == label])
        negative[:, label] = clear & ((overlap < negative_iou) | (overlap == 0))
    return negative


def svm_positives(boxes: np.ndarray, truth: Truth, positive_iou: float, most: np.ndarray) -> Pairs:
    """Beyond the paper, whose only positives are the objects: for each, ``most`` proposals from ``positive_iou`` up."""
    index, overlap = best_match(boxes, truth.boxes)
    near = np.flatnonzero((overlap >= positive_iou) & (positive_iou < 1))
    return _thinned(near, index[near], most)


def regression_pairs(boxes: np.ndarray, truth: Truth, min_iou: float, most: int = 0) -> Pairs:
    """Box regression (appendix C): the boxes whose best IoU is over ``min_iou``; for each object ``most``, or all."""
    index, overlap = best_match(boxes, truth.boxes)
    near = np.flatnonzero(overlap > min_iou)
    return _thinned(near, index[near], np.full(len(truth.boxes), most)) if most else (near, index[near])


def _thinned(rows: np.ndarray, objects: np.ndarray, most: np.ndarray) -> Pairs:
    """An evenly spread few of each object's rows, so that large objects do not crowd out small ones."""
    keep = np.zeros(len(rows), bool)
    for number in np.unique(objects):
        own = np.flatnonzero(objects == number)
        keep[own[((np.arange(most[number]) + 0.5) * len(own) / max(most[number], 1)).astype(int)]] = True
    return rows[keep], objects[keep]


def _inside(boxes: Array, regions: Array) -> Array:
    return (intersection(regions, boxes) > _INSIDE * area(boxes)).any(0)
