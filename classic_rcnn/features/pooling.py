"""RoIAlign: the mean of a feature map over each cell of a grid laid on each box.

RoIAlign averages bilinear samples within a cell. This is its limit for infinitely many samples, read from a
summed-area table, so that a box costs the same whatever its size. Summing turns the linear interpolation of
the map into a quadratic B-spline through the table, which has three taps an axis.
"""

import numpy as np
from numba import njit

_BORDER = 2  # cells of zeros around the map, which hold the outer taps


def summed_area(feature_map: np.ndarray) -> np.ndarray:
    """The table for an ``(H, W, C)`` map. The map counts as zero beyond its edges."""
    padded = np.pad(feature_map.astype(np.float32), ((_BORDER + 1, _BORDER), (_BORDER + 1, _BORDER), (0, 0)))
    _accumulate(padded)
    return padded


def roi_align(table: np.ndarray, boxes: np.ndarray, grid: int, out: np.ndarray) -> None:
    """Fill ``out``, ``(N, grid * grid * C)``, for boxes given in cells of the map that made ``table``."""
    _roi_align(table, boxes.astype(np.float32), grid, out)


@njit(nogil=True, cache=True)
def _accumulate(table: np.ndarray) -> None:
    for y in range(1, table.shape[0]):
        for x in range(1, table.shape[1]):
            table[y, x] += table[y, x - 1]
        table[y] += table[y - 1]


@njit(nogil=True, cache=True, inline="always")
def _taps(position: float, entries: int) -> tuple[int, np.float32, np.float32, np.float32]:
    """The nearest entry of the table, and the weights of the entry before it, itself and the next."""
    position = min(max(position + _BORDER, 1.0), entries - 2.0)
    nearest = int(position + 0.5)
    t = position - nearest
    return (nearest, np.float32(0.5 * (0.5 - t) ** 2), np.float32(0.75 - t * t), np.float32(0.5 * (0.5 + t) ** 2))


@njit(nogil=True, cache=True, fastmath={"contract"})
def _roi_align(table: np.ndarray, boxes: np.ndarray, grid: int, out: np.ndarray) -> None:
    height, width, channels = table.shape
    corners = np.empty((grid + 1, grid + 1, channels), np.float32)
    for n in range(len(boxes)):
        x1, y1 = boxes[n, 0], boxes[n, 1]
        cell_width, cell_height = (boxes[n, 2] - x1) / grid, (boxes[n, 3] - y1) / grid
        for i in range(grid + 1):
            y, up, level, down = _taps(y1 + i * cell_height, height)
            for j in range(grid + 1):
                x, left, middle, right = _taps(x1 + j * cell_width, width)
                a, b, d, corner = table[y - 1], table[y], table[y + 1], corners[i, j]
                for c in range(channels):
                    corner[c] = (
                        up * (left * a[x - 1, c] + middle * a[x, c] + right * a[x + 1, c])
                        + level * (left * b[x - 1, c] + middle * b[x, c] + right * b[x + 1, c])
                        + down * (left * d[x - 1, c] + middle * d[x, c] + right * d[x + 1, c])
                    )
        per_area = np.float32(1 / max(cell_width * cell_height, 1e-4))
        for i in range(grid):
            for j in range(grid):
                cell = out[n, (i * grid + j) * channels : (i * grid + j + 1) * channels]
                for c in range(channels):
                    cell[c] = per_area * (
                        corners[i + 1, j + 1, c] - corners[i + 1, j, c] - corners[i, j + 1, c] + corners[i, j, c]
                    )
