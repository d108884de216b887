"""What the similarity measures know of a region (Uijlings et al. 2013, section 3.2)."""

from typing import NamedTuple

import cv2
import numpy as np

from classic_rcnn.proposals.compiled import inlined, kernel

COLOUR_BINS = 25
TEXTURE_BINS = 10
TEXTURE_SIGMA = 1.0
# The texture bins divide 0 to this evenly. It is about the derivative at a step from black to white.
_STEEPEST = 100.0

# Opposite orientations have opposite derivatives, so four signed derivatives stand for the eight.
_AXES = 4
# In each channel a pixel has one colour bin and one bin for each axis.
_SLOTS = 1 + _AXES


class Regions(NamedTuple):
    """The n segments of an image. Each row of a histogram sums to 1."""

    sizes: np.ndarray  # (n,) pixel counts
    boxes: np.ndarray  # (n, 4)
    colour: np.ndarray  # (n, 75): 3 channels x 25 bins
    texture: np.ndarray  # (n, 240): 3 channels x 8 orientations x 10 bins
    neighbours: np.ndarray  # (m, 2): each pair of segments that share a pixel's side, once


def pixel_bins(channels: np.ndarray) -> np.ndarray:
    """The bins that each pixel of uint8 ``(3, H, W)`` channels falls in, as uint8 ``(15, H * W)``."""
    taps = np.arange(-3, 4)
    gaussian = cv2.getGaussianKernel(len(taps), TEXTURE_SIGMA).ravel()
    derivative = gaussian * taps / TEXTURE_SIGMA**2
    bins = np.empty((3, _SLOTS, channels[0].size), np.uint8)
    for channel, out in zip(channels, bins, strict=True):
        dx = cv2.sepFilter2D(channel, cv2.CV_32F, derivative, gaussian)
        dy = cv2.sepFilter2D(channel, cv2.CV_32F, gaussian, derivative)
        _bin_channel(channel.ravel(), dx.ravel(), dy.ravel(), out)
    return bins.reshape(3 * _SLOTS, -1)


def describe(labels: np.ndarray, count: int, bins: np.ndarray) -> Regions:
    """Describe the ``count`` segments of a label image, given the image's :func:`pixel_bins`."""
    counts = np.zeros((count, 3 * _SLOTS, COLOUR_BINS), np.uint32)
    _count_bins(labels.ravel(), bins, counts)
    sizes = counts[:, 0].sum(axis=1, dtype=np.int64)
    colour = np.empty((count, 3, COLOUR_BINS), np.float32)
    texture = np.empty((count, 3, 2 * _AXES, TEXTURE_BINS), np.float32)
    _normalise(counts.reshape(count, 3, _SLOTS, COLOUR_BINS), sizes, colour, texture)

    boxes = np.full((count, 4), (labels.shape[1], labels.shape[0], 0, 0), np.int32)
    contacts = np.empty(2 * labels.size, np.int64)
    contacts = np.sort(contacts[: _trace_borders(labels, boxes, contacts)])
    neighbours = np.stack(np.divmod(contacts[np.diff(contacts, prepend=-1) != 0], count), axis=1)
    return Regions(sizes, boxes, colour.reshape(count, -1), texture.reshape(count, -1), neighbours)


@inlined
def _signed_bin(derivative: np.float32) -> np.int32:
    """Bins 0 to 9 hold the rising slopes, and 10 to 19 the falling ones."""
    steepness = np.int32(abs(derivative) * np.float32(TEXTURE_BINS / _STEEPEST))
    steepness = np.int32(TEXTURE_BINS - 1) if steepness >= TEXTURE_BINS else steepness
    return np.int32(steepness + TEXTURE_BINS if derivative < 0 else steepness)


@kernel
def _bin_channel(values: np.ndarray, dx: np.ndarray, dy: np.ndarray, bins: np.ndarray) -> None:
    for p in range(len(values)):
        bins[0, p] = values[p] * COLOUR_BINS // 256
    for axis in range(_AXES):
        angle = np.pi * axis / _AXES
        cos, sin = np.float32(np.cos(angle)), np.float32(np.sin(angle))
        out = bins[1 + axis]
        for p in range(len(values)):
            out[p] = _signed_bin(cos * dx[p] + sin * dy[p])


@kernel
def _count_bins(labels: np.ndarray, bins: np.ndarray, counts: np.ndarray) -> None:
    """One pass over the pixels fills every histogram of every segment."""
    for p in range(len(labels)):
        label = labels[p]
        for slot in range(3 * _SLOTS):
            counts[label, slot, bins[slot, p]] += 1


@kernel
def _normalise(counts: np.ndarray, sizes: np.ndarray, colour: np.ndarray, texture: np.ndarray) -> None:
    """Turn counts into histograms. An orientation's first bin takes in the slopes that run against it."""
    for r in range(len(sizes)):
        colour_unit, texture_unit = 1 / (3 * sizes[r]), 1 / (3 * 2 * _AXES * sizes[r])
        for channel in range(3):
            for b in range(COLOUR_BINS):
                colour[r, channel, b] = counts[r, channel, 0, b] * colour_unit
            for orientation in range(2 * _AXES):
                slot, first = 1 + orientation // 2, orientation % 2 * TEXTURE_BINS
                rest = sizes[r]
                for b in range(1, TEXTURE_BINS):
                    pixels = counts[r, channel, slot, first + b]
                    texture[r, channel, orientation, b] = pixels * texture_unit
                    rest -= pixels
                texture[r, channel, orientation, 0] = rest * texture_unit


@kernel
def _trace_borders(labels: np.ndarray, boxes: np.ndarray, contacts: np.ndarray) -> int:
    """Grow each segment's box, and list touching segments a < b as ``a * n + b``. Returns the list's length.

    A contact that merely continues the one above it, or the one to its left, is not listed again.
    """
    height, width = labels.shape
    count, found = len(boxes), 0
    for y in range(height):
        row, above = labels[y], labels[max(y - 1, 0)]
        for x in range(width):
            a, left, up = row[x], row[max(x - 1, 0)], above[x]
            if a != left and (y == 0 or a != up or left != above[x - 1]):
                contacts[found] = min(a, left) * count + max(a, left)
                found += 1
            if a != up and (x == 0 or a != left or up != above[x - 1]):
                contacts[found] = min(a, up) * count + max(a, up)
                found += 1
            if x == 0 or a != left:
                boxes[a, 0], boxes[a, 1], boxes[a, 3] = min(boxes[a, 0], x), min(boxes[a, 1], y), y + 1
                boxes[left, 2] = max(boxes[left, 2], x)
        boxes[row[width - 1], 2] = width
    return found
