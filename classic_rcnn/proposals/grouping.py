"""Hierarchical grouping: merge the two most similar neighbours until one region is left.

This is algorithm 1 of Uijlings et al. 2013, with the similarities of its equations 1 to 6.
"""

from typing import NamedTuple

import numpy as np

from classic_rcnn.proposals.compiled import inlined, kernel
from classic_rcnn.proposals.modes import Measures
from classic_rcnn.proposals.regions import Regions

_NONE = -1
# A heap entry is one integer: the similarity, from 0 to 4, in the high bits, and the pair in the low ones.
_SIMILARITY_STEPS = 2**24
_PAIR_BITS = 32


class _Descriptors(NamedTuple):
    """The regions as they stand. A merged region takes over the row of one of its two parts."""

    sizes: np.ndarray
    boxes: np.ndarray
    histograms: np.ndarray  # colour and texture are compared and merged alike, so they share a row
    pixels: int


def group(regions: Regions, measures: Measures) -> np.ndarray:
    """The boxes of the n - 1 regions that grouping an image's n segments makes, in the order of merging."""
    return _merges(regions, measures)[:, :4]


def merge_order(regions: Regions, measures: Measures) -> np.ndarray:
    """The ``(n - 1, 2)`` regions that each merge joins. Their union keeps the number of the first."""
    return _merges(regions, measures)[:, 4:]


def _merges(regions: Regions, measures: Measures) -> np.ndarray:
    count = len(regions.sizes)
    unused = np.empty((count, 0), np.float32)
    histograms = np.hstack(
        [regions.colour if measures.colour else unused, regions.texture if measures.texture else unused]
    )
    descriptors = _Descriptors(regions.sizes.copy(), regions.boxes.copy(), histograms, regions.sizes.sum())
    ends = regions.neighbours.flatten()
    first, following = np.full(count, _NONE), np.empty_like(ends)
    heap = np.full(len(ends), _NONE, np.int64)
    met = np.full(count, _NONE)
    merged = np.empty((count - 1, 6), np.int32)
    _merge_all(descriptors, measures, ends, first, following, heap, met, merged)
    return merged


@inlined
def _similarity(regions: _Descriptors, measures: Measures, a: int, b: int) -> float:
    sizes, boxes, histograms, pixels = regions
    intersection = np.float32(0)
    for i in range(histograms.shape[1]):
        intersection += min(histograms[np.uint32(a), i], histograms[np.uint32(b), i])
    both = sizes[a] + sizes[b]
    width = max(boxes[a, 2], boxes[b, 2]) - min(boxes[a, 0], boxes[b, 0])
    height = max(boxes[a, 3], boxes[b, 3]) - min(boxes[a, 1], boxes[b, 1])
    size = 1 - both / pixels
    fill = 1 - (width * height - both) / pixels
    return intersection + measures.size * size + measures.fill * fill


@inlined
def _absorb(regions: _Descriptors, a: int, b: int) -> None:
    """Make ``a`` the union of ``a`` and ``b``; its histograms are their mean, weighted by size."""
    sizes, boxes, histograms, _ = regions
    sizes[a] += sizes[b]
    share = np.float32(sizes[b] / sizes[a])
    into, other = histograms[a], histograms[b]
    for i in range(len(into)):
        into[i] += share * (other[i] - into[i])
    for i in range(2):
        boxes[a, i] = min(boxes[a, i], boxes[b, i])
        boxes[a, i + 2] = max(boxes[a, i + 2], boxes[b, i + 2])


@inlined
def _enter(heap: np.ndarray, pair: int, similarity: float) -> None:
    """Set a pair's similarity; a negative one withdraws it.

    The heap is a tournament: a leaf for each pair, and the larger of its two children in every other node.
    """
    node = len(heap) // 2 + pair
    entry = int(similarity * _SIMILARITY_STEPS) << _PAIR_BITS | pair
    heap[node] = entry
    while node > 1:
        entry = max(entry, heap[np.uint32(node ^ 1)])
        node >>= 1
        heap[np.uint32(node)] = entry


@kernel
def _merge_all(
    regions: _Descriptors,
    measures: Measures,
    ends: np.ndarray,
    first: np.ndarray,
    following: np.ndarray,
    heap: np.ndarray,
    met: np.ndarray,
    merged: np.ndarray,
) -> None:
    """Write the box of each merge to ``merged``, and after it the two regions.

    Pair ``i`` is the regions ``ends[2 * i]`` and ``ends[2 * i + 1]``, so ``ends[end ^ 1]`` is the neighbour
    across ``end``. The ends at region ``r`` are a linked list: ``first[r]``, ``following[first[r]]`` and so
    on. ``met[r]`` is the last step at which ``r`` touched the merged region.
    """
    for end in range(len(ends)):
        following[end], first[ends[end]] = first[ends[end]], end
    for pair in range(len(ends) // 2):
        _enter(heap, pair, _similarity(regions, measures, ends[2 * pair], ends[2 * pair + 1]))

    for step in range(len(merged)):
        best = heap[1] & (2**_PAIR_BITS - 1)
        a, b = ends[2 * best], ends[2 * best + 1]
        _absorb(regions, a, b)
        for i in range(4):
            merged[step, i] = regions.boxes[a, i]
        merged[step, 4], merged[step, 5] = a, b

        # The new region keeps one pair for each neighbour of either part; the others are withdrawn.
        met[a] = met[b] = step
        lists, first[a] = (first[a], first[b]), _NONE
        for end in lists:
            while end != _NONE:
                neighbour, next_end = ends[end ^ 1], following[end]
                if neighbour != _NONE and met[neighbour] != step:
                    met[neighbour], ends[end] = step, a
                    following[end], first[a] = first[a], end
                    _enter(heap, end // 2, _similarity(regions, measures, a, neighbour))
                elif neighbour != _NONE:
                    ends[end] = _NONE
                    _enter(heap, end // 2, -1.0)
                end = next_end
