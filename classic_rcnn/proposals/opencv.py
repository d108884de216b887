"""Selective search by OpenCV's contrib module, set up with the paper's strategies, not its own presets."""

from typing import Any

import cv2
import numpy as np

from classic_rcnn.boxes import area, sizes
from classic_rcnn.errors import RcnnError
from classic_rcnn.proposals.modes import COLOUR_SPACES, SEGMENTATION_SIGMA, Mode
from classic_rcnn.proposals.ranking import first_occurrences, rank

_REPAIR = (
    "pip uninstall -y opencv-python opencv-python-headless opencv-contrib-python && "
    "pip install --force-reinstall --no-deps opencv-contrib-python-headless"
)


def propose(image: np.ndarray, mode: Mode, min_size: int, rng: np.random.Generator) -> np.ndarray:
    """The distinct integer boxes at least ``min_size`` a side, best first.

    OpenCV lists the leaves of its hierarchies first, shuffled by the C library's global generator, and does
    not tell their levels. So its order is discarded; the root of the rank by area stands in for the level.
    """
    boxes = _configured_search(image, mode).process().astype(np.int32).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    boxes = boxes[first_occurrences(boxes)]
    boxes = boxes[(sizes(boxes) >= min_size).all(axis=1)]
    largest_first = np.argsort(-area(boxes), kind="stable")
    return rank(boxes[largest_first], np.sqrt(np.arange(1, len(boxes) + 1)), min_size, rng)


def segmentation_module() -> Any:
    """``cv2.ximgproc.segmentation``, which only the contrib builds of OpenCV have."""
    module: Any = getattr(getattr(cv2, "ximgproc", None), "segmentation", None)
    if not hasattr(module, "createSelectiveSearchSegmentation"):
        raise RcnnError(
            "this OpenCV has no selective search: a plain OpenCV wheel was probably installed over the "
            f"contrib one. Use proposals.engine=native, or repair it with: {_REPAIR}"
        )
    return module


def _configured_search(image: np.ndarray, mode: Mode) -> Any:
    # Every object is new for each image: a strategy that is used again serves the last image's histograms.
    module = segmentation_module()
    search = module.createSelectiveSearchSegmentation()
    for space in mode.colour_spaces:
        search.addImage(COLOUR_SPACES[space](image))
    for k in mode.ks:
        search.addGraphSegmentation(module.createGraphSegmentation(SEGMENTATION_SIGMA, k, k))
    # Within an image the sums share their terms, so that a segmentation's histograms are computed once.
    terms = (
        module.createSelectiveSearchSegmentationStrategyColor(),
        module.createSelectiveSearchSegmentationStrategyTexture(),
        module.createSelectiveSearchSegmentationStrategySize(),
        module.createSelectiveSearchSegmentationStrategyFill(),
    )
    for measures in mode.measures:
        chosen = [term for term, used in zip(terms, measures, strict=True) if used]
        search.addStrategy(module.createSelectiveSearchSegmentationStrategyMultiple(*chosen))
    return search
