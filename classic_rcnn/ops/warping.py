"""Warping each box to the network's square input (paper, section 2.1 and appendix A)."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import cv2
import numpy as np
from numpy.typing import ArrayLike

from classic_rcnn.boxes import checked_boxes, sizes
from classic_rcnn.data.images import ImageSource, load_image
from classic_rcnn.errors import RcnnError
from classic_rcnn.recipe.settings import WarpFill, WarpMode

#: The mean colour that ImageNet networks subtract: a pixel of this colour is zero to them.
IMAGENET_MEAN = (124, 116, 104)


class Placement(NamedTuple):
    """Which pixels of the image go where in each crop. Both are int ``(N, 4)`` boxes."""

    source: np.ndarray
    target: np.ndarray


def warp(
    image: ImageSource,
    boxes: ArrayLike,
    *,
    mode: WarpMode = "anisotropic",
    size: int = 227,
    context: int = 16,
    fill: WarpFill = "network-mean",
    mean: Sequence[int] = IMAGENET_MEAN,
) -> np.ndarray:
    """Return one crop a box, RGB uint8 ``(N, size, size, 3)``.

    Args:
        mode: ``anisotropic`` stretches the box; ``square-context`` grows it to a square within the image;
            ``square-pad`` keeps its shape and fills the rest of the square.
        context: the paper's p, the margin around the box in *output* pixels.
        fill: the colour where no pixel of the image lands: ``mean``, or the mean of the box's own pixels.
    """
    image, boxes = load_image(image), checked_boxes(boxes)
    height, width = image.shape[:2]
    placement = place(boxes, (width, height), mode=mode, size=size, context=context)
    colours = fill_colours(image, boxes, fill, mean)
    crops = np.empty((len(boxes), size, size, 3), np.uint8)
    for crop, colour, source, target in zip(
        crops, colours, placement.source.tolist(), placement.target.tolist(), strict=True
    ):
        x1, y1, x2, y2 = source
        left, top, right, bottom = target
        if target != [0, 0, size, size]:
            crop[0] = colour
            crop[1:] = crop[0]  # copying whole rows is much faster than broadcasting three bytes
        if right > left and bottom > top:
            # Bilinear with no antialiasing, as in the original.
            shape = (right - left, bottom - top)
            cv2.resize(image[y1:y2, x1:x2], shape, crop[top:bottom, left:right], interpolation=cv2.INTER_LINEAR)
    return crops


def place(boxes: np.ndarray, image_size: ArrayLike, *, mode: WarpMode, size: int, context: int) -> Placement:
    """The warp's geometry, with the original's rounding. ``image_size`` is width, height: one, or one a box."""
    if mode not in get_args(WarpMode):
        raise RcnnError(f"unknown warp mode {mode!r}; choose from {', '.join(get_args(WarpMode))}")
    if not 0 <= 2 * context < size:
        raise RcnnError(f"the warp's context must be from 0 to under half its size; got {context} and {size}")
    boxes = boxes.astype(np.float64)
    half = sizes(boxes) / 2
    centre = boxes[:, :2] + half

    def span(reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The original rounds 1-based, inclusive ends; with context that makes its window a pixel wider.
        start = _round(centre + 1 - reach) - 1
        return start, np.maximum(_round(centre + 1 + reach) - (context == 0), start + 1)

    frame = half if mode == "anisotropic" else half.max(axis=1, keepdims=True)
    margin = frame * 2 * context / (size - 2 * context)
    start, stop = span(frame + margin)
    first, last = span(half + margin) if mode == "square-pad" else (start, stop)
    first, last = (np.clip(end, 0, np.asarray(image_size)) for end in (first, last))

    zoom = size / (stop - start)
    offset = np.clip(_round((first - start) * zoom), 0, size)
    length = np.minimum(np.maximum(_round((last - first) * zoom), last > first), size - offset)
    return Placement(np.hstack([first, last]), np.hstack([offset, offset + length]))


def fill_colours(image: np.ndarray, boxes: np.ndarray, fill: WarpFill, mean: Sequence[int]) -> np.ndarray:
    """The colour that fills each crop's empty part, uint8 ``(N, 3)``."""
    if fill not in get_args(WarpFill):
        raise RcnnError(f"unknown warp fill {fill!r}; choose from {', '.join(get_args(WarpFill))}")
    colours = np.tile(np.array(mean, np.uint8), (len(boxes), 1))
    if fill == "box-mean":
        for colour, (x1, y1, x2, y2) in zip(colours, np.maximum(_round(boxes), 0), strict=True):
            if (inside := image[y1:y2, x1:x2]).size:
                colour[:] = np.rint(cv2.mean(inside)[:3])
    return colours


def _round(values: np.ndarray) -> np.ndarray:
    """Round halves away from zero, as MATLAB does."""
    return np.trunc(values + np.copysign(0.5, values)).astype(np.int64)
