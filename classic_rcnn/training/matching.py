"""Labelling boxes by their overlap with the ground truth. Each stage has its own thresholds."""

from dataclasses import dataclass

import numpy as np

from classic_rcnn.boxes import area, intersection, iou

BACKGROUND, IGNORED = -1, -2
_INSIDE = 0.5  # a box with more than this share of its area in an ignored region teaches nothing
_TIE = 1e-6  # of IoU: the rounding of corners must not choose between anchors that overlap an object equally

Pairs = tuple[np.ndarray, np.ndarray]  #: the numbers of some boxes, and of the object of each


@dataclass(frozen=True)
class Truth:
    """An image's objects, difficult ones included, and the regions (crowds) that give no negatives."""

    boxes: np.ndarray
    labels: np.ndarray
    ignored: np.ndarray
    ignored_labels: np.ndarray


def best_match(boxes: np.ndarray, objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each box, the index of the object that it overlaps most, and that IoU; 0 and 0 with no objects."""
    if len(objects) == 0:
        return np.zeros(len(boxes), np.int64), np.zeros(len(boxes))
    overlaps = iou(objects, boxes)
    return overlaps.argmax(axis=0), overlaps.max(axis=0)


def window_labels(boxes: np.ndarray, truth: Truth, positive_iou: float) -> np.ndarray:
    """Fine-tuning (section 2.3): the class of the best object from ``positive_iou`` up, else BACKGROUND."""
    index, overlap = best_match(boxes, truth.boxes)
    labels = np.where(_inside(boxes, truth.ignored), IGNORED, BACKGROUND)
    positive = overlap >= positive_iou
    labels[positive] = truth.labels[index[positive]]
    return labels


def roi_labels(boxes: np.ndarray, truth: Truth, positive_iou: float, background_iou: float) -> np.ndarray:
    """Fast R-CNN (section 2.3): as for fine-tuning, but background must lie near an object, if the image has one."""
    labels = window_labels(boxes, truth, positive_iou)
    if background_iou and len(truth.boxes):
        labels[best_match(boxes, truth.boxes)[1] < background_iou] = IGNORED
    return labels


def anchor_labels(
    anchors: np.ndarray, truth: Truth, size: tuple[int, int], positive_iou: float, negative_iou: float
) -> np.ndarray:
    """The RPN (Faster R-CNN, section 3.1.2): 0 for an object, else BACKGROUND or IGNORED.

    Positive are the anchors from ``positive_iou`` up and each object's best, ties included. Anchors that cross the
    border of an image of this size take no part.
    """
    within = np.flatnonzero((anchors[:, :2] >= 0).all(axis=1) & (anchors[:, 2:] <= size).all(axis=1))
    whole = anchors[within]
    overlaps = iou(truth.boxes, whole)
    overlap, each_objects_best = overlaps.max(axis=0, initial=0), overlaps.max(axis=1, initial=0, keepdims=True)
    best = ((overlaps >= each_objects_best - _TIE) & (overlaps > 0)).any(axis=0)
    labels = np.full(len(anchors), IGNORED)
    labels[within[(overlap < negative_iou) & ~_inside(whole, truth.ignored)]] = BACKGROUND
    labels[within[best | (overlap >= positive_iou)]] = 0
    return labels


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


def _inside(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    return (intersection(regions, boxes) > _INSIDE * area(boxes)).any(axis=0)
