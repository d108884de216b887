"""Selective search: class-independent region proposals for an image (R-CNN paper, section 2.1)."""

import math
from collections.abc import Collection
from importlib import import_module
from numbers import Integral

import cv2
import numpy as np

from classic_rcnn.boxes import as_boxes
from classic_rcnn.data.images import ImageSource, load_image, pixel_digest
from classic_rcnn.errors import RcnnError
from classic_rcnn.proposals.modes import MODES

# Each names a module of this package with a function ``propose``, and is imported on first use.
ENGINES = ("native", "opencv")

# OpenCV turns the image by 45 degrees, so its cost grows with the square of the longer side.
_LONGEST_SIDE_IN_SIZES = 8


def selective_search(
    image: ImageSource,
    *,
    engine: str = "native",
    mode: str = "fast",
    limit: int | None = None,
    min_size: int = 20,
    size: int = 500,
    seed: int = 0,
) -> np.ndarray:
    """Return distinct boxes that may hold objects, best first: float32 ``(N, 4)`` in the image's own pixels.

    Safe to call from several threads, which run in parallel.

    Args:
        image: a path, an array or a PIL image.
        engine: ``native`` or ``opencv``.
        mode: ``single``, ``fast`` or ``quality``, which build 1, 8 and 80 hierarchies of regions.
        limit: keep only this many of the best boxes.
        min_size: the smallest width and height of a box, in the pixels of the image as it is searched.
        size: an image of more than ``size * size`` pixels is shrunk to that many for the search.
        seed: together with the image's content, fixes the order of the boxes. It never changes the full set.
    """
    _check_choice("engine", engine, ENGINES)
    _check_choice("mode", mode, MODES)
    _check_integer("min_size", min_size, least=0)
    _check_integer("size", size, least=1)
    _check_integer("seed", seed, least=0)
    if limit is not None:
        _check_integer("limit", limit, least=1)

    original = load_image(image)
    searched = shrink(original, size)
    if min(searched.shape[:2]) < min_size:
        return as_boxes([])
    propose = import_module(f"{__package__}.{engine}").propose
    rng = np.random.default_rng([seed, int(pixel_digest(searched), 16)])
    best = propose(searched, MODES[mode], min_size, rng)[:limit]
    return as_boxes(best * _far_corner(original) / _far_corner(searched))


def shrink(image: np.ndarray, size: int) -> np.ndarray:
    """The image as it is searched: of ``size * size`` pixels at most, and no longer than eight sizes."""
    height, width = image.shape[:2]
    scale = min(size / math.sqrt(height * width), _LONGEST_SIDE_IN_SIZES * size / max(height, width))
    if scale >= 1:
        return np.ascontiguousarray(image)
    shape = max(round(width * scale), 1), max(round(height * scale), 1)
    return cv2.resize(image, shape, interpolation=cv2.INTER_AREA)


def _far_corner(image: np.ndarray) -> np.ndarray:
    height, width = image.shape[:2]
    return np.array([width, height, width, height], np.float64)


def _check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise RcnnError(f"selective search: {name} must be one of {', '.join(choices)}; got {value!r}")


def _check_integer(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise RcnnError(f"selective search: {name} must be a whole number, {least} or more; got {value!r}")
