"""The size at which a network sees a whole image."""

import cv2
import numpy as np

ImageSize = tuple[int, int]  #: width and height

STRIDE = 16  #: of the map that Fast and Faster R-CNN pool from
LONGER_SIDE = 1000 / 600  #: at most, in shorter sides


def input_size(size: ImageSize, shorter_side: int) -> ImageSize:
    """Fast R-CNN's rule: the shorter side is fixed, unless the longer would then be too long."""
    zoom = shorter_side * min(1 / min(size), LONGER_SIDE / max(size))
    return max(round(size[0] * zoom), 2 * STRIDE), max(round(size[1] * zoom), 2 * STRIDE)


def input_zoom(size: ImageSize, shorter_side: int) -> np.ndarray:
    """What multiplies a box in the image to give the box in the network's input."""
    return zoom_between(size, input_size(size, shorter_side))


def zoom_between(size: ImageSize, other: ImageSize) -> np.ndarray:
    """What multiplies a box in an image of ``size`` to give the same box in that image at the ``other`` size."""
    return np.tile(np.array(other, np.float32) / np.array(size, np.float32), 2)


def in_whole_cells(size: ImageSize, longer_side: int, cell: int, least: int) -> ImageSize:
    """A frozen backbone's rule: the longer side is fixed, and both are whole cells."""
    cells = np.rint(np.array(size) * (longer_side / max(size)) / cell).astype(int)
    width, height = np.maximum(cells * cell, least).tolist()
    return width, height


def smoothly_resized(image: np.ndarray, size: ImageSize, longer_side: int) -> np.ndarray:
    """By averaging where the image's longer side shrinks to ``longer_side``, and bicubic where it grows."""
    shrinks = max(image.shape[:2]) > longer_side
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)


def resized(image: np.ndarray, size: ImageSize) -> np.ndarray:
    """Bilinear, as in the papers; but that skips pixels of a photograph over twice too large, which are averaged."""
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if image.shape[1] > 2 * size[0] else cv2.INTER_LINEAR)
