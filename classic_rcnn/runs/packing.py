"""Compact storage for pool5 rows, most of whose values are zero."""

import numpy as np
import torch

from classic_rcnn.arrays import Arrays
from classic_rcnn.ops.kernels import compiled
from classic_rcnn.ops.precision import byte_levels


def pack(rows: torch.Tensor) -> Arrays:
    """Round ``(N, D)`` rows to 8 bits, each on its own scale, and keep a bitmap in place of the zeros."""
    levels, low, step = (part.numpy() for part in byte_levels(rows))
    present = levels != 0
    return {
        "bitmap": np.packbits(present, axis=1, bitorder="little"),
        "values": _nonzero(levels.ravel()),
        "counts": np.count_nonzero(present, axis=1),
        "low": low[:, 0],
        "step": step[:, 0],
    }


def unpack(packed: Arrays, which: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
    """Write the rows numbered ``which`` into these places of ``out``, which is float32."""
    starts = np.cumsum(packed["counts"]) - packed["counts"]
    values = np.append(packed["values"], np.uint8(0))  # _expand reads one value ahead
    _expand(packed["bitmap"][which], values, starts[which], packed["low"][which], packed["step"][which], out, places)


# Neither loop branches on the data: the zeros fall too irregularly for the processor to predict.


@compiled()
def _nonzero(levels: np.ndarray) -> np.ndarray:
    values = np.empty(len(levels) + 1, np.uint8)
    count = 0
    for level in levels:
        values[count] = level
        count += level != 0
    return values[:count].copy()


@compiled()
def _expand(
    bitmap: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    low: np.ndarray,
    step: np.ndarray,
    out: np.ndarray,
    places: np.ndarray,
) -> None:
    levels = np.empty(bitmap.shape[1] * 8, np.uint8)
    for i in range(len(places)):
        position, row = np.uint64(starts[i]), out[places[i]]
        for j in range(bitmap.shape[1]):
            byte = bitmap[i, j]
            for k in range(8):
                bit = (byte >> k) & 1
                levels[8 * j + k] = values[position] * bit
                position += np.uint64(bit)
        for j in range(len(row)):
            row[j] = low[i] + step[i] * levels[j]
