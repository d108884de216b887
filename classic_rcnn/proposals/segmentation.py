"""The initial regions: graph-based segmentation (Felzenszwalb and Huttenlocher 2004).

Pixels are the nodes of an 8-connected graph, and an edge's weight is the distance between two colours. Edges
are visited from light to heavy, and join two components unless they are heavy for either one.

Indices are unsigned in the hot loops, which spares Numba a test for negative ones at each access.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from classic_rcnn.proposals.compiled import kernel

# Weights are rounded to this many steps a grey level, so that one counting pass sorts them.
STEPS = 32
_NO_EDGE = math.ceil(255 * math.sqrt(3) * STEPS) + 1

# Each pixel owns its edges to the right, down, down-right and down-left, as (dy, dx).
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))


class PixelGraph(NamedTuple):
    """An image's edges, lightest first. Edge ``4 * p + d`` joins the pixels ``p`` and ``p + offsets[d]``."""

    edges: np.ndarray
    starts: np.ndarray  # edges[starts[s] : starts[s + 1]] are those of weight s / STEPS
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
    refused = np.empty_like(graph.edges)
    count = _join_similar(
        graph.edges, graph.starts, graph.offsets, parent, size, tolerance, np.float32(k), min_size, refused
    )
    _join_small(refused[:count], graph.offsets, parent, size, min_size)
    labels = np.empty(pixels, np.uint32)
    return labels.reshape(graph.shape), _number_components(parent, labels)


@kernel
def _weigh(channels: np.ndarray, offset: int, weights: np.ndarray) -> None:
    """The rounded distance from each pixel's colour to that of the pixel ``offset`` further on."""
    a0, a1, a2 = channels[0], channels[1], channels[2]
    b0, b1, b2 = a0[offset:], a1[offset:], a2[offset:]
    for p in range(len(b0)):
        d0, d1, d2 = a0[p] - b0[p], a1[p] - b1[p], a2[p] - b2[p]
        weights[p] = np.int32(np.sqrt(d0 * d0 + d1 * d1 + d2 * d2) * np.float32(STEPS) + np.float32(0.5))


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


@kernel
def _ends(edge: np.uint32, offsets: np.ndarray) -> tuple[np.uint32, np.uint32]:
    pixel = np.uint32(edge >> 2)
    return pixel, np.uint32(pixel + offsets[edge & 3])


@kernel
def _find(parent: np.ndarray, pixel: np.uint32) -> np.uint32:
    """The root of a pixel's component. Nearly all are within two steps, which are taken without a test."""
    root = parent[parent[pixel]]
    while parent[root] != root:
        parent[root] = parent[parent[root]]
        root = parent[root]
    parent[pixel] = root
    return root


@kernel
def _union(parent: np.ndarray, size: np.ndarray, a: np.uint32, b: np.uint32) -> np.uint32:
    """Hang the smaller of two roots under the larger, and return that."""
    root = a if size[a] >= size[b] else b
    parent[a] = parent[b] = root
    size[root] = size[a] + size[b]
    return root


@kernel
def _join_similar(
    edges: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    parent: np.ndarray,
    size: np.ndarray,
    tolerance: np.ndarray,
    k: np.float32,
    min_size: int,
    refused: np.ndarray,
) -> int:
    """Join components along each edge no heavier than the tolerance of either, ``Int(C) + k / |C|``."""
    count = 0
    for step in range(_NO_EDGE):
        weight = np.float32(step / STEPS)
        for i in range(starts[step], starts[step + 1]):
            p, q = _ends(edges[i], offsets)
            a, b = _find(parent, p), _find(parent, q)
            if a == b:
                continue
            if weight <= min(tolerance[a], tolerance[b]):
                root = _union(parent, size, a, b)
                tolerance[root] = weight + k / np.float32(size[root])
            else:
                refused[count] = edges[i]
                count += min(size[a], size[b]) < min_size
    return count


@kernel
def _join_small(
    edges: np.ndarray, offsets: np.ndarray, parent: np.ndarray, size: np.ndarray, min_size: int
) -> None:
    """Join components along each edge that has one of under ``min_size`` pixels at an end."""
    for i in range(len(edges)):
        p, q = _ends(edges[i], offsets)
        a, b = _find(parent, p), _find(parent, q)
        if (a != b) & (min(size[a], size[b]) < min_size):
            _union(parent, size, a, b)


@kernel
def _number_components(parent: np.ndarray, labels: np.ndarray) -> int:
    count = 0
    for p in range(len(parent)):
        if parent[p] == p:
            labels[p] = count
            count += 1
    for p in range(len(parent)):
        labels[p] = labels[_find(parent, np.uint32(p))]
    return count
