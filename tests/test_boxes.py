import numpy as np
import pytest

from classic_rcnn import RcnnError
from classic_rcnn.boxes import as_boxes, clip, decode, encode, iou


def test_iou_of_half_open_boxes_equals_the_devkits_with_its_plus_one():
    """No pixel is added to a side. In VOC's terms these are (1, 1, 10, 10) and (6, 1, 15, 10), sharing 50 of 150."""
    assert iou(as_boxes([[0, 0, 10, 10]]), as_boxes([[5, 0, 15, 10], [10, 0, 20, 10]])).tolist() == [[1 / 3, 0]]


def test_empty_and_flat_boxes():
    assert iou(as_boxes([]), as_boxes([[0, 0, 1, 1]])).shape == (0, 1)
    assert iou(as_boxes([[3, 3, 3, 3]]), as_boxes([[3, 3, 3, 3]])) == 0
    with pytest.raises(RcnnError, match=r"\(N, 4\)"):
        as_boxes([1, 2, 3, 4])


def test_offsets_by_hand():
    offsets = encode(as_boxes([[0, 0, 10, 20]]), as_boxes([[0, 10, 20, 20]]))
    assert offsets[0] == pytest.approx([0.5, 0.25, np.log(2), np.log(0.5)])


def test_decode_inverts_encode():
    corners = np.random.default_rng(0).uniform(5, 100, (2, 50, 4)).astype(np.float32)
    corners[..., 2:] += corners[..., :2]
    np.testing.assert_allclose(decode(corners[0], encode(*corners)), corners[1], atol=1e-3)


def test_wild_offsets_stay_finite_and_clip():
    assert clip(decode(as_boxes([[0, 0, 9, 9]]), as_boxes([[0, 0, 500, 500]])), 40, 30).tolist() == [[0, 0, 40, 30]]
