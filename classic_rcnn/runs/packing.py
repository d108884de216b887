"""Compact storage for pool5 rows, most of whose values are zero."""

import numpy as np
import torch
from numba import njit

from classic_rcnn.arrays import Arrays


def pack(rows: np.ndarray | torch.Tensor) -> Arrays:
    """Round ``(N, D)`` rows to 8 bits, each on its own scale, and keep a bitmap in place of the zeros."""
    levels, low, step = (part.cpu().numpy() for part in _rounded(torch.as_tensor(rows).float()))
    present = levels != 0
    return {
        "bitmap": np.packbits(present, axis=1, bitorder="little"),
        "values": _nonzero(levels.ravel()),
        "counts": np.count_nonzero(present, axis=1),
        "low": low,
        "step": step,
    }


def _rounded(rows: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """On the rows' device, so that only a quarter of their bytes leave a card."""
    low = rows.amin(dim=1).clamp_(max=0)
    step = ((rows.amax(dim=1).clamp_(min=0) - low) / 255).clamp_(min=1e-30)
    return (rows - low[:, None]).div_(step[:, None]).round_().to(torch.uint8), low, step


def concatenate(parts: list[Arrays]) -> Arrays:
    """Join packed rows."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def unpack(packed: Arrays, width: int, which: np.ndarray) -> np.ndarray:
    """The rows numbered ``which``, float32 ``(len(which), width)``."""
    starts = np.cumsum(packed["counts"]) - packed["counts"]
    values = np.append(packed["values"], np.uint8(0))  # _expand reads one value ahead
    rows = np.empty((len(which), width), np.float32)
    _expand(packed["bitmap"][which], values, starts[which], packed["low"][which], packed["step"][which], rows)
    return rows


# Neither loop branches on the data: the zeros fall too irregularly for the processor to predict.


@njit(nogil=True, cache=True)
def _nonzero(levels: np.ndarray) -> np.ndarray:
    values = np.empty(len(levels) + 1, np.uint8)
    count = 0
    for level in levels:
        values[count] = level
        count += level != 0
    return values[:count].copy()


@njit(nogil=True, cache=True)
def _expand(
    bitmap: np.ndarray, values: np.ndarray, starts: np.ndarray, low: np.ndarray, step: np.ndarray, rows: np.ndarray
) -> None:
    levels = np.empty(bitmap.shape[1] * 8, np.uint8)
    for i in range(len(rows)):
        position = np.uint64(starts[i])
        for j in range(bitmap.shape[1]):
            byte = bitmap[i, j]
            for k in range(8):
                bit = (byte >> k) & 1
                levels[8 * j + k] = values[position] * bit
                position += np.uint64(bit)
        for j in range(rows.shape[1]):
            rows[i, j] = low[i] + step[i] * levels[j]
