"""Tightening boxes with Canny edges. Some accounts of R-CNN end so; the paper does not. See docs/ablations.md."""

import numpy as np

from classic_rcnn.boxes import clip
from classic_rcnn.proposals.search import shrink

_REACH = 0.1  # how far a side may move, as a share of the box's width or height
_SIGMA = 2.0
_SIZE = 1000  # larger images are shrunk to so many pixels squared


def snap_to_edges(image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Move each side of each box to the nearby line with the strongest edges along it. With none near, it stays."""
    if len(boxes) == 0:
        return boxes
    small = shrink(image, _SIZE)
    zoom = np.tile(np.array(small.shape[1::-1], np.float32) / np.array(image.shape[1::-1], np.float32), 2)
    upright, level = _edge_strengths(small)
    scaled = boxes * zoom
    moved = np.empty_like(boxes)
    moved[:, 0::2] = _moved_sides(upright, scaled[:, 0::2], scaled[:, 1::2])
    moved[:, 1::2] = _moved_sides(level.T, scaled[:, 1::2], scaled[:, 0::2])
    return clip(moved / zoom, image.shape[1], image.shape[0])


def _edge_strengths(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """On Canny's edges, the gradient across upright lines and across level ones; elsewhere 0."""
    from skimage import color, feature, filters

    grey = color.rgb2gray(image)
    edges, smooth = feature.canny(grey, sigma=_SIGMA, mode="nearest"), filters.gaussian(grey, _SIGMA)
    return np.abs(filters.sobel_v(smooth)) * edges, np.abs(filters.sobel_h(smooth)) * edges


def _moved_sides(strength: np.ndarray, sides: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """New places for ``(N, 2)`` left and right sides, each of which runs over the rows in its span."""
    totals = np.pad(strength.cumsum(axis=0), ((1, 0), (0, 0)))
    height, width = strength.shape
    moved = sides.copy()
    for pair, (top, bottom) in zip(moved, np.clip(np.rint(spans), 0, height).astype(int), strict=True):
        reach = _REACH * (pair[1] - pair[0])
        for n, side in enumerate(pair):
            if not 0.5 < side < width - 0.5:  # an object that the image cuts off has no edge there
                continue
            columns = np.arange(max(np.ceil(side - 0.5 - reach), 0), min(side - 0.5 + reach, width)).astype(int)
            along = totals[bottom, columns] - totals[top, columns]
            if along.max(initial=0) > 0:
                pair[n] = columns[along.argmax()] + 0.5  # the middle of the edge's pixels
    return moved
