"""Hierarchical grouping: merge the two most similar neighbours until one region is left.

This is algorithm 1 of Uijlings et al. 2013, with the similarities of its equations 1 to 6.
"""

import heapq

import numpy as np

from classic_rcnn.proposals.compiled import kernel
from classic_rcnn.proposals.modes import Measures
from classic_rcnn.proposals.regions import Regions

_END = -1


def group(regions: Regions, measures: Measures) -> np.ndarray:
    """The boxes of the n - 1 regions that grouping n connected segments makes, in the order of merging."""
    count = len(regions.sizes)
    # Colour and texture are compared and merged alike, so those in use make one vector.
    unused = np.empty((count, 0), np.float32)
    histograms = np.hstack(
        [regions.colour if measures.colour else unused, regions.texture if measures.texture else unused]
    )
    pixels = regions.sizes.sum()
    merged = np.empty((count - 1, 4), np.int32)
    _merge_all(
        regions.sizes.copy(),
        regions.boxes.copy(),
        histograms,
        regions.neighbours,
        measures.size / pixels,
        measures.fill / pixels,
        merged,
    )
    return merged


@kernel
def _similarity(sizes, boxes, histograms, a, b, size_weight, fill_weight) -> float:
    shared = np.float32(0)
    for i in range(histograms.shape[1]):
        shared += min(histograms[a, i], histograms[b, i])
    size = sizes[a] + sizes[b]
    width = max(boxes[a, 2], boxes[b, 2]) - min(boxes[a, 0], boxes[b, 0])
    height = max(boxes[a, 3], boxes[b, 3]) - min(boxes[a, 1], boxes[b, 1])
    return shared - size_weight * size - fill_weight * (width * height - size)


@kernel
def _absorb(sizes, boxes, histograms, a, b) -> None:
    share = np.float32(sizes[b] / (sizes[a] + sizes[b]))
    into, other = histograms[a], histograms[b]
    for i in range(len(into)):
        into[i] += share * (other[i] - into[i])
    sizes[a] += sizes[b]
    for i in range(2):
        boxes[a, i] = min(boxes[a, i], boxes[b, i])
        boxes[a, i + 2] = max(boxes[a, i + 2], boxes[b, i + 2])


@kernel
def _merge_all(sizes, boxes, histograms, pairs, size_weight, fill_weight, merged) -> None:
    count = len(sizes)
    ends = pairs.copy().reshape(-1)
    head = np.full(count, _END)
    following = np.full(len(ends), _END)
    for link in range(len(ends)):
        following[link], head[ends[link]] = head[ends[link]], link
    changed = np.full(count, 0)
    seen = np.full(count, 0)
    heap = [
        (-_similarity(sizes, boxes, histograms, pairs[i, 0], pairs[i, 1], size_weight, fill_weight), i, 0)
        for i in range(len(pairs))
    ]
    heapq.heapify(heap)
    for step in range(1, count):
        while True:
            _, pair, when = heapq.heappop(heap)
            a, b = ends[2 * pair], ends[2 * pair + 1]
            if a != _END and changed[a] <= when and changed[b] <= when:
                break
        _absorb(sizes, boxes, histograms, a, b)
        for i in range(4):
            merged[step - 1, i] = boxes[a, i]
        changed[a] = changed[b] = seen[a] = seen[b] = step
        kept = _END
        for link in (head[a], head[b]):
            while link != _END:
                after, other = following[link], ends[link ^ 1]
                if other == _END or seen[other] == step:
                    ends[link] = ends[link ^ 1] = _END
                else:
                    seen[other] = step
                    ends[link] = a
                    following[link], kept = kept, link
                    heapq.heappush(
                        heap,
                        (
                            -_similarity(sizes, boxes, histograms, a, other, size_weight, fill_weight),
                            link // 2,
                            step,
                        ),
                    )
                link = after
        head[a] = kept
