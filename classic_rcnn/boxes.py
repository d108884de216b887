"""Box geometry.

Boxes are float32 ``(N, 4)`` arrays of ``x1 y1 x2 y2``, 0-based, with width ``x2 - x1``. N may be 0 everywhere.
Each function takes NumPy arrays or torch tensors, and gives the same kind back, on the same device.
"""

import sys
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from classic_rcnn.errors import RcnnError

if TYPE_CHECKING:
    import torch

Array = TypeVar("Array", np.ndarray, "torch.Tensor")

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


def checked_boxes(values: ArrayLike, name: str = "boxes") -> np.ndarray:
    """As :func:`as_boxes`, for boxes that a user hands over. An error calls them ``name``."""
    try:
        boxes = as_boxes(values)
    except (ValueError, TypeError, RuntimeError):
        got = f"shape {tuple(values.shape)}" if hasattr(values, "shape") else f"{values!r:.60}"
        raise RcnnError(f"{name} must be an array of shape (N, 4), as x1 y1 x2 y2; got {got}") from None
    if not np.isfinite(boxes).all() or (sizes(boxes) < 0).any():
        raise RcnnError(f"{name} must be finite, as x1 y1 x2 y2 with x1 <= x2 and y1 <= y2")
    return np.array(boxes, order="C")


def library_of(array: Array) -> Any:
    """NumPy or torch, whichever the array belongs to. The two share the names of the functions that boxes need."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def sizes(boxes: Array) -> Array:
    """Widths and heights, ``(N, 2)``."""
    return boxes[:, 2:] - boxes[:, :2]


def centres(boxes: Array) -> Array:
    """Centres, ``(N, 2)``."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def from_centres(centre: Array, size: Array) -> Array:
    """Boxes from ``(N, 2)`` centres and ``(N, 2)`` sizes."""
    return _as(library_of(size).hstack([centre - size / 2, centre + size / 2]), "float32")


def area(boxes: Array) -> Array:
    """Areas, float64 ``(N,)``."""
    x1, y1, x2, y2 = _columns(boxes)
    return (x2 - x1) * (y2 - y1)


def intersection(a: Array, b: Array) -> Array:
    """The area that each box of ``a`` shares with each box of ``b``, float64 ``(len(a), len(b))``."""
    library, first, second = library_of(a), _columns(a)[:, :, None], _columns(b)  # quickest where b is the longer
    width = library.minimum(first[2], second[2]) - library.maximum(first[0], second[0])
    height = library.minimum(first[3], second[3]) - library.maximum(first[1], second[1])
    return width.clip(min=0) * height.clip(min=0)


def iou(a: Array, b: Array) -> Array:
    """Intersection over union, float64 ``(len(a), len(b))``; 0 for two boxes of no area."""
    shared = intersection(a, b)
    return shared / (area(a)[:, None] + area(b) - shared).clip(min=1e-30)


def box_iou(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """The IoU of each of N boxes with each of M boxes, ``(N, M)``."""
    return iou(checked_boxes(a), checked_boxes(b))


def clip(boxes: Array, width: float, height: float) -> Array:
    """Clip boxes to an image of the given size."""
    xs, ys = boxes[:, 0::2].clip(0, float(width)), boxes[:, 1::2].clip(0, float(height))
    return library_of(boxes).stack([xs, ys], 2).reshape(-1, 4)


def encode(proposals: Array, targets: Array) -> Array:
    """The offsets ``tx ty tw th`` that move each proposal onto its target (paper, equations 6 to 9)."""
    library, size = library_of(proposals), sizes(proposals)
    shift = (centres(targets) - centres(proposals)) / size
    return _as(library.hstack([shift, library.log(sizes(targets) / size)]), "float32")


def decode(proposals: Array, offsets: Array) -> Array:
    """Apply offsets to proposals (paper, equations 1 to 4): the inverse of :func:`encode`."""
    size = sizes(proposals)
    growth = library_of(offsets).exp(offsets[:, 2:].clip(max=_MAX_LOG_GROWTH))
    return from_centres(centres(proposals) + offsets[:, :2] * size, size * growth)


def _columns(boxes: Array) -> Array:
    """Float64 ``(4, N)`` with each row in one piece of memory, where arithmetic is far quicker."""
    if isinstance(boxes, np.ndarray):
        return boxes.T.astype(np.float64, order="C")
    return boxes.T.contiguous().double()


def _as(array: Array, kind: str) -> Array:
    return array.astype(kind) if isinstance(array, np.ndarray) else array.to(getattr(library_of(array), kind))
