"""Loops that give ``roi_pool``'s results several times sooner on a CPU.

torchvision's operators walk one channel at a time. With the channels last, each cell of the map is one vector.
"""

import numpy as np

from classic_rcnn.ops.kernels import compiled

_BORDER = 2  # cells of zeros around a summed-area table, which hold the outer taps


@compiled(fastmath={"nnan", "nsz"})
def max_pool(feature_map: np.ndarray, cells: np.ndarray, grid: int, rows: np.ndarray) -> None:
    """The boxes are in whole cells, with both ends included. A bin outside the map is zero."""
    height, width, channels = feature_map.shape
    bins = np.empty((grid * grid, channels), np.float32)
    for n in range(len(cells)):
        x1, y1, x2, y2 = int(cells[n, 0]), int(cells[n, 1]), int(cells[n, 2]), int(cells[n, 3])
        for i in range(grid):
            top, bottom = _span(y1, y2, i, grid, height)
            for j in range(grid):
                left, right = _span(x1, x2, j, grid, width)
                best = bins[i * grid + j]
                best[:] = -np.inf if top < bottom and left < right else 0
                for y in range(top, bottom):
                    for x in range(left, right):
                        cell = feature_map[y, x]
                        for c in range(channels):
                            best[c] = max(best[c], cell[c])
        for c in range(channels):
            row = rows[n, c * grid * grid : (c + 1) * grid * grid]
            for k in range(grid * grid):
                row[k] = bins[k, c]


@compiled(inline="always")
def _span(first: int, last: int, index: int, grid: int, limit: int) -> tuple[int, int]:
    """The cells of one bin: its start is rounded down, and its end up."""
    step = np.float32(max(last - first + 1, 1)) / np.float32(grid)
    start, stop = int(np.floor(np.float32(index) * step)), int(np.ceil(np.float32(index + 1) * step))
    return min(max(first + start, 0), limit), min(max(first + stop, 0), limit)


def mean_pool(feature_map: np.ndarray, boxes: np.ndarray, grid: int, out: np.ndarray) -> None:
    """Read from a summed-area table, so that a box costs the same whatever its size.

    Summing turns the map's linear interpolation into a quadratic B-spline through the table, with three taps an axis.
    """
    table = np.pad(feature_map, ((_BORDER + 1, _BORDER), (_BORDER + 1, _BORDER), (0, 0)))
    _accumulate(table)
    _read_means(table, boxes, grid, out)


@compiled()
def _accumulate(table: np.ndarray) -> None:
    for y in range(1, table.shape[0]):
        for x in range(1, table.shape[1]):
            table[y, x] += table[y, x - 1]
        table[y] += table[y - 1]


@compiled(inline="always")
def _taps(position: float, entries: int) -> tuple[int, np.float32, np.float32, np.float32]:
    """The nearest entry of the table, and the weights of the entry before it, itself and the next."""
    position = min(max(position + _BORDER, 1.0), entries - 2.0)
    nearest = int(position + 0.5)
    t = position - nearest
    return (nearest, np.float32(0.5 * (0.5 - t) ** 2), np.float32(0.75 - t * t), np.float32(0.5 * (0.5 + t) ** 2))


@compiled(fastmath={"contract"})
def _read_means(table: np.ndarray, boxes: np.ndarray, grid: int, out: np.ndarray) -> None:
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
