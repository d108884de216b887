"""Selective search as Uijlings et al. 2013 describe it, with its loops compiled by Numba."""

from collections.abc import Iterator

import cv2
import numpy as np

from classic_rcnn.proposals.diversity import defer_near_duplicates
from classic_rcnn.proposals.grouping import group, merge_order
from classic_rcnn.proposals.modes import COLOUR_SPACES, SEGMENTATION_SIGMA, Mode
from classic_rcnn.proposals.ranking import rank
from classic_rcnn.proposals.regions import Regions, describe, pixel_bins
from classic_rcnn.proposals.segmentation import pixel_graph, segment

# In photographs Lab's a and b stay close to 128. Spread threefold, they count for about as much as L does.
_SPREAD_CHROMA = np.clip(128 + 3 * (np.arange(256) - 128), 0, 255).astype(np.uint8)


def propose(image: np.ndarray, mode: Mode, min_size: int, rng: np.random.Generator) -> np.ndarray:
    """The distinct integer boxes at least ``min_size`` a side, best first."""
    boxes, positions = hierarchies(image, mode)
    return defer_near_duplicates(rank(boxes, positions, min_size, rng))


def hierarchies(image: np.ndarray, mode: Mode) -> tuple[np.ndarray, np.ndarray]:
    """The boxes ``(N, 4)`` of all regions of all hierarchies, and the position ``(N,)`` of each in its own.

    The last merge has position 1, and the n initial segments all have position n.
    """
    boxes, positions = [], []
    for _, regions in _segmentations(image, mode):
        count = len(regions.boxes)
        boxes.append(regions.boxes)
        positions.append(np.full(count, count))
        for measures in mode.measures:
            boxes.append(group(regions, measures))
            positions.append(np.arange(count - 1, 0, -1))
    return np.concatenate(boxes), np.concatenate(positions)


def first_hierarchy(image: np.ndarray, mode: Mode) -> tuple[np.ndarray, np.ndarray]:
    """One hierarchy to look at: the segment of each pixel, ``(H, W)``, and the :func:`merge_order` of those."""
    labels, regions = next(_segmentations(image, mode))
    return labels, merge_order(regions, mode.measures[0])


def _segmentations(image: np.ndarray, mode: Mode) -> Iterator[tuple[np.ndarray, Regions]]:
    """For each colour space and k: the segment of each pixel, and the segments' descriptions."""
    for space in mode.colour_spaces:
        channels = _channels(image, space)
        graph = pixel_graph(channels, SEGMENTATION_SIGMA)
        bins = pixel_bins(channels)
        for k in mode.ks:
            labels, count = segment(graph, k, min_size=k)
            yield labels, describe(labels, count, bins)


def _channels(image: np.ndarray, space: str) -> np.ndarray:
    """An RGB image in a colour space, as uint8 ``(3, H, W)``."""
    channels = list(cv2.split(COLOUR_SPACES[space](image)))
    if space == "Lab":
        channels[1:] = [cv2.LUT(chroma, _SPREAD_CHROMA) for chroma in channels[1:]]
    return np.stack(channels)
