import numpy as np
import pytest
import torch
import torchvision

from classic_rcnn.boxes import as_boxes
from classic_rcnn.ops.nms import nms, vote


def test_an_iou_equal_to_the_threshold_survives():
    boxes = as_boxes([[0, 0, 10, 10], [0, 0, 10, 3], [0, 0, 10, 3.1]])
    assert nms(boxes[:2], np.array([2.0, 1]), 0.3).tolist() == [0, 1]
    assert nms(boxes[::2], np.array([2.0, 1]), 0.3).tolist() == [0]


@pytest.mark.parametrize("seed", range(5))
def test_nms_agrees_with_torchvision(seed):
    rng = np.random.default_rng(seed)
    boxes, scores = rng.uniform(5, 80, (300, 4)), rng.random(300)
    boxes[:, 2:] += boxes[:, :2]
    expected = torchvision.ops.nms(torch.tensor(boxes), torch.tensor(scores), 0.3)
    assert nms(boxes, scores, 0.3).tolist() == expected.tolist()


def test_voting_by_hand():
    """The third box is too far away to vote, and the fourth is of another group."""
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 14, 10], [40, 40, 50, 50], [0, 0, 10, 12]])
    weights, groups = torch.tensor([3.0, 1, 9, 9]).double(), torch.tensor([0, 0, 0, 1])
    assert vote(torch.tensor([0]), boxes, weights, groups, 0.5).tolist() == [[0, 0, 11, 10]]
