"""The diversification strategies of selective search (Uijlings et al. 2013, section 3.2 and table 4).

A mode segments the image once for each colour space and k, and groups each segmentation once for each set of
similarity measures.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

SEGMENTATION_SIGMA = 0.8


class Measures(NamedTuple):
    """Which of the four measures are added up to give the similarity of two regions (equation 6)."""

    colour: bool = False
    texture: bool = False
    size: bool = False
    fill: bool = False


@dataclass(frozen=True)
class Mode:
    """``ks`` are the scales of the initial segmentations; each is also the smallest segment, in pixels."""

    colour_spaces: tuple[str, ...]
    ks: tuple[int, ...]
    measures: tuple[Measures, ...]


_ALL = Measures(colour=True, texture=True, size=True, fill=True)
_NO_COLOUR = Measures(texture=True, size=True, fill=True)

MODES = {
    "single": Mode(("HSV",), (100,), (_ALL,)),
    "fast": Mode(("HSV", "Lab"), (50, 100), (_ALL, _NO_COLOUR)),
    "quality": Mode(
        ("HSV", "Lab", "rgI", "H", "I"),
        (50, 100, 150, 300),
        (_ALL, _NO_COLOUR, Measures(fill=True), Measures(size=True)),
    ),
}


def _hsv(rgb: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV_FULL)


def _intensity(rgb: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)


def _rgi(rgb: np.ndarray) -> np.ndarray:
    total = np.maximum(rgb.sum(axis=2, keepdims=True, dtype=np.float32), 1)
    shares = np.rint(rgb[..., :2] / total * 255).astype(np.uint8)
    return np.dstack([shares, _intensity(rgb)])


# Each takes RGB uint8 (H, W, 3) to the same shape and type, every channel on a scale of 0 to 255.
COLOUR_SPACES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "HSV": _hsv,
    "Lab": lambda rgb: cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab),
    "rgI": _rgi,
    "H": lambda rgb: np.dstack([_hsv(rgb)[..., 0]] * 3),
    "I": lambda rgb: np.dstack([_intensity(rgb)] * 3),
}
