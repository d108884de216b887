"""Moments of a hierarchy of regions, and how they look."""

import numpy as np
from scipy import ndimage
from skimage.segmentation import find_boundaries

from classic_rcnn.boxes import as_boxes

# How far the merging has come at each moment: the share of the pairs of pixels to be united that are.
# A share of the merges would not do, because the last dozens only absorb specks.
_PROGRESS = (0, 0.01, 0.05, 0.2)


def moments_of(segments: np.ndarray, order: np.ndarray) -> list[np.ndarray]:
    """The segments, and up to three later states of their merging: each ``(H, W)``, with regions numbered from 0."""
    areas, united = np.bincount(segments.ravel()), [0]
    for kept, absorbed in order:
        united.append(united[-1] + areas[kept] * areas[absorbed])
        areas[kept] += areas[absorbed]
    steps = np.unique(np.searchsorted(united, np.multiply(_PROGRESS, united[-1])))
    return [regions_after(order[:step], len(areas))[segments] for step in steps]


def regions_after(merges: np.ndarray, count: int) -> np.ndarray:
    """The region that each of ``count`` segments is in after these merges."""
    owner = np.arange(count)
    for kept, absorbed in merges[::-1]:
        owner[absorbed] = owner[kept]
    return np.unique(owner, return_inverse=True)[1]


def painted_regions(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each region in its mean colour, with lines between them: dark ones in a light image, else light."""
    areas = np.bincount(labels.ravel())
    means = np.column_stack([np.bincount(labels.ravel(), image[..., c].ravel()) / areas for c in range(3)])
    labels = labels.repeat(2, axis=0).repeat(2, axis=1)  # which halves the lines' width
    painted = means.astype(np.uint8)[labels]
    borders = find_boundaries(labels)
    painted[borders] = painted[borders] // 3 + (0 if image.mean() > 150 else 170)
    return painted


def region_boxes(labels: np.ndarray) -> np.ndarray:
    """The box round each region."""
    return as_boxes([(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(labels + 1)])
