"""RoI max pooling for detection on a CPU.

Training uses torchvision's operator, and this gives the very same numbers. That one walks a channel at a time, and
on 2,000 boxes takes longer than all of Fast R-CNN's layers; with the channels last, each cell is one vector.
"""

import numpy as np
from numba import njit


@njit(nogil=True, cache=True, fastmath={"nnan", "nsz"})
def roi_max_pool(feature_map: np.ndarray, cells: np.ndarray, grid: int) -> np.ndarray:
    """``(N, C * grid * grid)`` from an ``(h, w, C)`` map that follows a ReLU, and boxes in whole cells."""
    height, width, channels = feature_map.shape
    rows = np.empty((len(cells), channels * grid * grid), np.float32)
    bins = np.empty((grid * grid, channels), np.float32)
    for n in range(len(cells)):
        x1, y1, x2, y2 = int(cells[n, 0]), int(cells[n, 1]), int(cells[n, 2]), int(cells[n, 3])
        bins[:] = 0
        for i in range(grid):
            top, bottom = _span(y1, y2, i, grid, height)
            for j in range(grid):
                left, right = _span(x1, x2, j, grid, width)
                best = bins[i * grid + j]
                for y in range(top, bottom):
                    for x in range(left, right):
                        cell = feature_map[y, x]
                        for c in range(channels):
                            best[c] = max(best[c], cell[c])
        for c in range(channels):
            row = rows[n, c * grid * grid : (c + 1) * grid * grid]
            for k in range(grid * grid):
                row[k] = bins[k, c]
    return rows


@njit(nogil=True, cache=True, inline="always")
def _span(first: int, last: int, index: int, grid: int, limit: int) -> tuple[int, int]:
    """The cells of one bin: its start is rounded down, and its end up."""
    step = np.float32(max(last - first + 1, 1)) / np.float32(grid)
    start, stop = int(np.floor(np.float32(index) * step)), int(np.ceil(np.float32(index + 1) * step))
    return min(max(first + start, 0), limit), min(max(first + stop, 0), limit)
