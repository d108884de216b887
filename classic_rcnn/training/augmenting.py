"""New lessons for the localiser from a cached map: it is flipped, zoomed and shifted along with the pixels.

The backbone does not run again, so a lesson costs next to nothing.
"""

from typing import NamedTuple

import cv2
import numpy as np
from torch import Tensor

from classic_rcnn.boxes import area, clip
from classic_rcnn.data.views import Truth
from classic_rcnn.model.localiser import CELL
from classic_rcnn.ops.batching import upload

_MOST_ZOOM = 1.3
_COLOUR_GAIN = 0.15
_LEAST_VISIBLE = 0.3
_GREY = (115, 115, 115)


class Lesson(NamedTuple):
    """One labelled view, as the localiser reads it."""

    cells: Tensor  #: ``(h, w, C)``
    pixels: np.ndarray  #: uint8 ``(14h, 14w, 3)``
    truth: Truth  #: in those pixels


def augmented(lesson: Lesson, rng: np.random.Generator) -> Lesson:
    """A lesson of the same size, in which a point ``p`` has gone to ``scale * p + shift``. Its truth is in tensors."""
    size, device = np.array(lesson.pixels.shape[1::-1]), lesson.cells.device
    zoom = _MOST_ZOOM ** rng.uniform(-1, 1)
    scale = zoom * np.array([rng.choice([-1, 1]), 1])
    shift = size / 2 * (1 - scale + rng.uniform(-1, 1, 2) * (abs(zoom - 1) + 0.04))

    matrix = np.column_stack([np.diag(scale), shift + (scale - 1) / 2])  # OpenCV counts from the first pixel's centre
    pixels = cv2.warpAffine(lesson.pixels, matrix, size.tolist(), borderValue=_GREY)
    pixels = cv2.transform(pixels, np.diag(1 + rng.uniform(-_COLOUR_GAIN, _COLOUR_GAIN, 3)))
    across, down = (upload(_resampler(size[n] // CELL, scale[n], shift[n] / CELL), device) for n in (0, 1))
    cells = across @ (down @ lesson.cells.float().flatten(1)).view(lesson.cells.shape)

    def moved(boxes: np.ndarray) -> np.ndarray:
        return np.sort(boxes.reshape(-1, 2, 2) * scale + shift, axis=1).reshape(-1, 4).astype(np.float32)

    truth, whole = lesson.truth, moved(lesson.truth.boxes)
    boxes = clip(whole, *size)
    stays = area(boxes) > _LEAST_VISIBLE * area(whole)
    ignored = np.vstack([moved(truth.ignored), boxes[~stays]]), np.append(truth.ignored_labels, truth.labels[~stays])
    return Lesson(
        cells, pixels, Truth(*(upload(part, device) for part in (boxes[stays], truth.labels[stays], *ignored)))
    )


def _resampler(count: int, scale: float, shift: float) -> np.ndarray:
    """The ``(count, count)`` weights of linear interpolation along one axis of a map. Beyond its ends it is zero."""
    middles = np.arange(count) + 0.5
    return (1 - np.abs((middles[:, None] - shift) / scale - middles)).clip(min=0).astype(np.float32)
