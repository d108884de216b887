"""Box geometry.

Boxes are float32 ``(N, 4)`` arrays of ``x1 y1 x2 y2``, 0-based, with width ``x2 - x1``. N may be 0 everywhere.
"""

import numpy as np
from numpy.typing import ArrayLike

from classic_rcnn.errors import RcnnError

# A regressor may grow a side 62.5 times at most, which keeps exp() finite on wild predictions.
_MAX_LOG_GROWTH = float(np.log(1000 / 16))


def as_boxes(values: ArrayLike) -> np.ndarray:
    """Return ``values`` as a float32 ``(N, 4)`` array; an empty sequence gives ``(0, 4)``."""
    boxes = np.asarray(values, dtype=np.float32)
    if boxes.size == 0:
        return boxes.reshape(0, 4)
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise RcnnError(f"boxes must have shape (N, 4), as x1 y1 x2 y2; got {boxes.shape}")
    return boxes


def sizes(boxes: np.ndarray) -> np.ndarray:
    """Widths and heights, ``(N, 2)``."""
    return boxes[:, 2:] - boxes[:, :2]


def centres(boxes: np.ndarray) -> np.ndarray:
    """Centres, ``(N, 2)``."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def from_centres(centre: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Boxes from ``(N, 2)`` centres and ``(N, 2)`` sizes."""
    return np.hstack([centre - size / 2, centre + size / 2]).astype(np.float32)


def area(boxes: np.ndarray) -> np.ndarray:
    """Areas, float64 ``(N,)``."""
    x1, y1, x2, y2 = boxes.T.astype(np.float64)
    return (x2 - x1) * (y2 - y1)


def intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The area that each box of ``a`` shares with each box of ``b``, float64 ``(len(a), len(b))``."""
    a, b = a.astype(np.float64), b.astype(np.float64, order="F")  # quickest where b is the longer
    width = np.minimum(a[:, None, 2], b[:, 2]) - np.maximum(a[:, None, 0], b[:, 0])
    height = np.minimum(a[:, None, 3], b[:, 3]) - np.maximum(a[:, None, 1], b[:, 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union, float64 ``(len(a), len(b))``; 0 for two boxes of no area."""
    shared = intersection(a, b)
    union = area(a)[:, None] + area(b) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)


def clip(boxes: np.ndarray, width: float, height: float) -> np.ndarray:
    """Clip boxes to an image of the given size."""
    return np.clip(boxes, 0, np.array([width, height, width, height], dtype=np.float32))


def encode(proposals: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The offsets ``tx ty tw th`` that move each proposal onto its target (paper, equations 6 to 9)."""
    size = sizes(proposals)
    shift = (centres(targets) - centres(proposals)) / size
    return np.hstack([shift, np.log(sizes(targets) / size)]).astype(np.float32)


def decode(proposals: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Apply offsets to proposals (paper, equations 1 to 4): the inverse of :func:`encode`."""
    size = sizes(proposals)
    growth = np.exp(np.minimum(offsets[:, 2:], _MAX_LOG_GROWTH))
    return from_centres(centres(proposals) + offsets[:, :2] * size, size * growth)
