import numpy as np
import pytest

from classic_rcnn.runs import packing


@pytest.mark.parametrize("least", [0, -0.4])
def test_rows_come_back_to_within_half_a_step(least):
    rng = np.random.default_rng(0)
    rows = (np.maximum(rng.normal(-0.5, 1, (9, 101)), least) * rng.uniform(0.01, 50, (9, 1))).astype(np.float32)
    rows[4] = 0
    packed, which = (packing.concatenate([packing.pack(rows[:3]), packing.pack(rows[3:])]), np.array([8, 0, 4, 5]))
    errors = np.abs(packing.unpack(packed, 101, which) - rows[which])
    assert (errors <= np.ptp(rows[which], axis=1, keepdims=True) / 509).all()


def test_zeros_cost_one_bit_and_stay_zero():
    rows = np.zeros((10, 8000), np.float32)
    rows[:, ::4] = 3
    packed = packing.pack(rows)
    assert sum(array.nbytes for array in packed.values()) < 10 * (2000 + 1000 + 20)
    assert ((packing.unpack(packed, 8000, np.arange(10)) == 0) == (rows == 0)).all()
