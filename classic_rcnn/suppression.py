"""Greedy non-maximum suppression (paper, section 2.2), and box voting."""

import numpy as np
from numba import njit

from classic_rcnn.boxes import iou


def nms(boxes: np.ndarray, scores: np.ndarray, threshold: float) -> np.ndarray:
    """The indices of the boxes that survive, best first; tied scores keep their given order.

    A box goes when its IoU with a better survivor is over ``threshold``. Equality survives.
    """
    order = np.argsort(-scores, kind="stable")
    return order[_survivors(np.ascontiguousarray(boxes[order].T, np.float64), threshold)]


def vote(kept: np.ndarray, boxes: np.ndarray, weights: np.ndarray, min_iou: float) -> np.ndarray:
    """Move each kept box to the weighted mean of the ``boxes`` that overlap it by ``min_iou`` or more."""
    votes = (iou(kept, boxes) >= min_iou) * weights
    return (np.einsum("kn,nc->kc", votes, boxes) / votes.sum(axis=1, keepdims=True)).astype(np.float32)


@njit(nogil=True, cache=True, error_model="numpy")
def _survivors(corners: np.ndarray, threshold: float) -> np.ndarray:
    x1, y1, x2, y2 = corners[0], corners[1], corners[2], corners[3]
    areas = (x2 - x1) * (y2 - y1)
    alive = np.ones(len(areas), np.bool_)
    for i in range(len(areas)):
        if alive[i]:
            for j in range(i + 1, len(areas)):
                width = max(min(x2[i], x2[j]) - max(x1[i], x1[j]), 0.0)
                height = max(min(y2[i], y2[j]) - max(y1[i], y1[j]), 0.0)
                shared = width * height
                alive[j] &= not shared / (areas[i] + areas[j] - shared) > threshold
    return alive
