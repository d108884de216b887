"""Selective search as Uijlings et al. 2013 describe it, with its loops compiled by Numba."""

import cv2
import numpy as np

from classic_rcnn.proposals.grouping import group
from classic_rcnn.proposals.modes import COLOUR_SPACES, SEGMENTATION_SIGMA, Mode
from classic_rcnn.proposals.regions import describe, pixel_bins
from classic_rcnn.proposals.segmentation import pixel_graph, segment


def find_regions(image: np.ndarray, mode: Mode, min_size: float) -> tuple[np.ndarray, np.ndarray]:
    """The boxes ``(N, 4)`` of all regions of all hierarchies, and the position ``(N,)`` of each in its own.

    The last merge has position 1, and the n initial segments all have position n.
    """
    boxes, positions = [], []
    for space in mode.colour_spaces:
        channels = np.stack(cv2.split(COLOUR_SPACES[space](image)))
        graph = pixel_graph(channels, SEGMENTATION_SIGMA)
        bins = pixel_bins(channels)
        for k in mode.ks:
            labels, count = segment(graph, k, min_size=k)
            regions = describe(labels, count, bins)
            boxes.append(regions.boxes)
            positions.append(np.full(count, count))
            for measures in mode.measures:
                boxes.append(group(regions, measures))
                positions.append(np.arange(count - 1, 0, -1))
    return np.concatenate(boxes), np.concatenate(positions)
