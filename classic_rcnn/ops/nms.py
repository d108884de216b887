"""Greedy non-maximum suppression (paper, section 2.2), and box voting."""

import numpy as np
from numba import njit


def nms(boxes: np.ndarray, scores: np.ndarray, threshold: float, limit: int = 0) -> np.ndarray:
    """The indices of the boxes that survive, best first, and at most ``limit`` unless that is 0.

    A box goes when its IoU with a better survivor is over ``threshold``. Equality survives. Ties keep their order.
    """
    order = np.argsort(-scores, kind="stable")
    return order[_survivors(boxes[order], threshold, limit or len(boxes))]


@njit(nogil=True, cache=True)
def vote(kept: np.ndarray, boxes: np.ndarray, weights: np.ndarray, min_iou: float) -> np.ndarray:
    """Move each kept box, one of ``boxes``, to the weighted mean of those that overlap it by ``min_iou`` or more."""
    moved = np.empty_like(kept)
    for k in range(len(kept)):
        total, votes = np.zeros(4), 0.0
        for n in range(len(boxes)):
            if _iou(kept, k, boxes, n) >= min_iou:
                total += weights[n] * boxes[n]
                votes += weights[n]
        moved[k] = total / votes
    return moved


@njit(nogil=True, cache=True)
def _survivors(boxes: np.ndarray, threshold: float, limit: int) -> np.ndarray:
    kept, count = np.empty(len(boxes), np.int64), 0
    for n in range(len(boxes)):
        for k in range(count):
            if _iou(boxes, kept[k], boxes, n) > threshold:
                break
        else:
            kept[count] = n
            count += 1
            if count == limit:
                break
    return kept[:count]


@njit(nogil=True, cache=True, inline="always")
def _iou(a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    """One pair at a time, since a tiled image has too many candidates for a matrix of them all."""
    width = np.float64(min(a[i, 2], b[j, 2])) - max(a[i, 0], b[j, 0])
    height = np.float64(min(a[i, 3], b[j, 3])) - max(a[i, 1], b[j, 1])
    if width <= 0 or height <= 0:
        return 0.0
    first = (np.float64(a[i, 2]) - a[i, 0]) * (np.float64(a[i, 3]) - a[i, 1])
    second = (np.float64(b[j, 2]) - b[j, 0]) * (np.float64(b[j, 3]) - b[j, 1])
    return width * height / (first + second - width * height)
