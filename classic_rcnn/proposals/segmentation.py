"""The initial regions: graph-based segmentation (Felzenszwalb and Huttenlocher 2004).

Pixels are the nodes of an 8-connected graph, and an edge's weight is the distance between two colours. Edges
are visited from light to heavy, and join two components unless they are heavy for either one.

Indices are unsigned in the hot loops, which spares Numba a test for negative ones at each access.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from classic_rcnn.proposals.compiled import inlined, kernel

# Weights are rounded to (step / _STEPS)^2, so that one counting pass sorts them. The steps are finest at
# light weights, where components grow large and their tolerance k / |C| gets small.
_STEPS = 512
_NO_EDGE = math.ceil(math.sqrt(255 * math.sqrt(3)) * _STEPS) + 1
_BATCH = 256

# Each pixel owns its edges to the right, down, down-right and down-left, as (dy, dx).
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))


class PixelGraph(NamedTuple):
    """An image's edges, lightest first. Edge ``4 * p + d`` joins the pixels ``p`` and ``p + offsets[d]``."""

    edges: np.ndarray
    starts: np.ndarray  # edges[starts[s] : starts[s + 1]] are those of weight (s / _STEPS)^2
    offsets: np.ndarray
    shape: tuple[int, int]


def pixel_graph(channels: np.ndarray, sigma: float) -> PixelGraph:
    """The graph of uint8 ``(3, H, W)`` channels after a Gaussian blur. It serves every ``k``."""
    _, height, width = channels.shape
    gaussian = cv2.getGaussianKernel(2 * math.ceil(4 * sigma) + 1, sigma, cv2.CV_32F)
    blurred = np.empty(channels.shape, np.float32)
    for channel, out in zip(channels, blurred, strict=True):
        cv2.sepFilter2D(channel, cv2.CV_32F, gaussian, gaussian, out, borderType=cv2.BORDER_REFLECT)

    offsets = np.array([dy * width + dx for dy, dx in _DIRECTIONS])
    weights = np.full((4, height, width), _NO_EDGE, np.uint16)
    for offset, (_, dx), out in zip(offsets, _DIRECTIONS, weights, strict=True):
        _weigh(blurred.reshape(3, -1), offset, out.reshape(-1))
        if dx:
            out[:, -1 if dx > 0 else 0] = _NO_EDGE  # these would wrap round the side of the image
    edges = np.empty(weights.size, np.uint32)
    starts = np.zeros(_NO_EDGE + 2, np.uint32)
    _counting_sort(weights.reshape(4, -1), edges, starts)
    return PixelGraph(edges, starts, offsets.astype(np.uint32), (height, width))


def segment(graph: PixelGraph, k: float, min_size: int) -> tuple[np.ndarray, int]:
    """Label each pixel with its segment: uint32 ``(H, W)`` from 0 to n - 1, and n.

    A larger ``k`` gives larger segments. None has fewer than ``min_size`` pixels, unless the image has.
    """
    pixels = graph.shape[0] * graph.shape[1]
    parent = np.arange(pixels, dtype=np.uint32)
    size = np.ones(pixels, np.uint32)
    tolerance = np.full(pixels, k, np.float32)
    batch = np.empty((_BATCH, 3), np.uint32)
    refused = np.empty_like(graph.edges)
    count = _join_similar(graph, parent, size, tolerance, np.float32(k), min_size, batch, refused)
    _join_small(refused[:count], graph.offsets, parent, size, min_size, batch)
    labels = np.empty(pixels, np.uint32)
    return labels.reshape(graph.shape), _number_components(parent, labels)


@kernel
def _weigh(channels: np.ndarray, offset: int, weights: np.ndarray) -> None:
    """The rounded distance from each pixel's colour to that of the pixel ``offset`` further on."""
    a0, a1, a2 = channels[0], channels[1], channels[2]
    b0, b1, b2 = a0[offset:], a1[offset:], a2[offset:]
    for p in range(len(b0)):
        d0, d1, d2 = a0[p] - b0[p], a1[p] - b1[p], a2[p] - b2[p]
        distance = np.sqrt(d0 * d0 + d1 * d1 + d2 * d2)
        weights[p] = np.int32(np.sqrt(distance) * np.float32(_STEPS) + np.float32(0.5))


@kernel
def _counting_sort(weights: np.ndarray, edges: np.ndarray, starts: np.ndarray) -> None:
    """A radix sort with a single digit. Edges of one weight stay in the order of their pixels."""
    for p in range(weights.shape[1]):
        for d in range(4):
            starts[weights[d, p]] += 1
    for step in range(1, len(starts)):
        starts[step] += starts[step - 1]
    for p in range(weights.shape[1] - 1, -1, -1):
        for d in range(3, -1, -1):
            weight = weights[d, np.uint32(p)]
            starts[weight] -= 1
            edges[starts[weight]] = 4 * p + d


@inlined
def _find(parent: np.ndarray, pixel: np.uint32) -> np.uint32:
    """The root of a pixel's component. Nearly all are within two steps, which are taken without a test."""
    root = parent[parent[pixel]]
    while parent[root] != root:
        parent[root] = parent[parent[root]]
        root = parent[root]
    parent[pixel] = root
    return root


@inlined
def _union(parent: np.ndarray, size: np.ndarray, a: np.uint32, b: np.uint32) -> np.uint32:
    """Hang the smaller of two roots under the larger, and return that."""
    root = a if size[a] >= size[b] else b
    parent[a] = parent[b] = root
    size[root] = size[a] + size[b]
    return root


@inlined
def _sift(edges: np.ndarray, offsets: np.ndarray, parent: np.ndarray, batch: np.ndarray) -> int:
    """List in ``batch`` the edges that may lie between two components, as ancestor, ancestor and edge.

    Most edges lie within a component. Dropping them in a loop without branches is much the quicker way.
    """
    count = 0
    for i in range(len(edges)):
        edge = edges[i]
        p = np.uint32(edge >> 2)
        q = np.uint32(p + offsets[edge & 3])
        a, b = parent[parent[parent[p]]], parent[parent[parent[q]]]
        parent[p], parent[q] = a, b
        row = np.uint32(count)
        batch[row, 0], batch[row, 1], batch[row, 2] = a, b, edge
        count += a != b
    return count


@kernel
def _join_similar(
    graph: PixelGraph,
    parent: np.ndarray,
    size: np.ndarray,
    tolerance: np.ndarray,
    k: np.float32,
    min_size: int,
    batch: np.ndarray,
    refused: np.ndarray,
) -> int:
    """Join components along each edge no heavier than the tolerance of either, ``Int(C) + k / |C|``.

    Lists in ``refused`` the other edges at components that are still too small, and returns their number.
    """
    edges, starts, offsets, _ = graph
    count = 0
    for step in range(_NO_EDGE):
        weight, stop = np.float32((step / _STEPS) ** 2), starts[step + 1]
        for start in range(starts[step], stop, _BATCH):
            for i in range(_sift(edges[start : min(start + _BATCH, stop)], offsets, parent, batch)):
                a, b = _find(parent, batch[i, 0]), _find(parent, batch[i, 1])
                if a == b:
                    continue
                if weight <= min(tolerance[a], tolerance[b]):
                    root = _union(parent, size, a, b)
                    tolerance[root] = weight + k / np.float32(size[root])
                else:
                    refused[np.uint32(count)] = batch[i, 2]
                    count += min(size[a], size[b]) < min_size
    return count


@kernel
def _join_small(
    edges: np.ndarray, offsets: np.ndarray, parent: np.ndarray, size: np.ndarray, min_size: int, batch: np.ndarray
) -> None:
    """Join components along each edge that has one of under ``min_size`` pixels at an end."""
    for start in range(0, len(edges), _BATCH):
        for i in range(_sift(edges[start : start + _BATCH], offsets, parent, batch)):
            a, b = _find(parent, batch[i, 0]), _find(parent, batch[i, 1])
            if (a != b) & (min(size[a], size[b]) < min_size):
                _union(parent, size, a, b)


@kernel
def _number_components(parent: np.ndarray, labels: np.ndarray) -> int:
    """Number the roots, give each pixel its root's number, and return how many there are."""
    count = 0
    for p in range(len(parent)):
        if parent[p] == p:
            labels[p] = count
            count += 1
    for p in range(len(parent)):
        labels[p] = labels[_find(parent, np.uint32(p))]
    return count
