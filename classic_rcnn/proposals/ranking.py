"""Putting the boxes of several hierarchies in one order (Uijlings et al. 2013, section 3.3)."""

import numpy as np

from classic_rcnn.boxes import sizes


def rank(boxes: np.ndarray, positions: np.ndarray, min_size: float, rng: np.random.Generator) -> np.ndarray:
    """Sort integer boxes by position times U(0, 1), drop the small ones, and keep the best of each duplicate.

    Position 1 is the top of a hierarchy. Large regions thus tend to come first, without crowding out the
    rest, and a box that many hierarchies agree on gets many draws.
    """
    values = positions * rng.random(len(boxes))
    large = (sizes(boxes) >= min_size).all(axis=1)
    ranked = boxes[large][np.argsort(values[large], kind="stable")]
    return ranked[np.sort(first_occurrences(ranked))]


def first_occurrences(boxes: np.ndarray) -> np.ndarray:
    """The index of the first copy of each distinct box, in the order of the boxes' coordinates."""
    order = np.lexsort(boxes.T)
    is_first = np.ones(len(boxes), bool)
    is_first[1:] = np.diff(boxes[order], axis=0).any(axis=1)
    return order[is_first]
