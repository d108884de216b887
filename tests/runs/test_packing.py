import numpy as np
import pytest
import torch

from classic_rcnn.runs import packing


def unpacked(packed, which, width):
    """The rows are written in reverse order, so that their places differ from their numbers."""
    rows = np.full((len(which), width), np.nan, np.float32)
    packing.unpack(packed, which, rows, np.arange(len(which))[::-1].copy())
    return rows[::-1]


@pytest.mark.parametrize("least", [0, -0.4])
def test_rows_come_back_to_within_half_a_step(least):
    rng = np.random.default_rng(0)
    rows = (np.maximum(rng.normal(-0.5, 1, (9, 101)), least) * rng.uniform(0.01, 50, (9, 1))).astype(np.float32)
    rows[4] = 0
    packed, which = packing.pack(torch.from_numpy(rows)), np.array([8, 0, 4, 5])
    errors = np.abs(unpacked(packed, which, 101) - rows[which])
    assert (errors <= np.ptp(rows[which], axis=1, keepdims=True) / 509).all()


def test_zeros_cost_one_bit_and_stay_zero():
    rows = np.zeros((10, 8000), np.float32)
    rows[:, ::4] = 3
    packed = packing.pack(torch.from_numpy(rows))
    assert sum(array.nbytes for array in packed.values()) < 10 * (2000 + 1000 + 20)
    assert ((unpacked(packed, np.arange(10), 8000) == 0) == (rows == 0)).all()
