import numpy as np
import pytest
import torch
import torchvision

from classic_rcnn import postprocess
from classic_rcnn.boxes import as_boxes
from classic_rcnn.heads import Heads, Linear
from classic_rcnn.ops.nms import nms, vote
from classic_rcnn.recipe.settings import Nms


def detect(boxes, margins, offsets=None, **settings):
    """Post-process with one-hot pool5 rows, so that each box gets its own row of ``offsets``."""
    boxes, margins = as_boxes(boxes), np.array(margins, np.float32)
    count, classes = margins.shape
    weights = np.zeros((0, count)) if offsets is None else np.tile(np.transpose(offsets), (classes, 1))
    regressors = Linear(weights.astype(np.float32), np.zeros(len(weights), np.float32))
    heads = Heads.uncalibrated(Linear.zeros(classes, count), regressors, classes)
    found, rows = postprocess.candidates(boxes, margins, Nms(**settings))
    found = postprocess.regress(found, rows, np.eye(count, dtype=np.float32), heads, (100, 100))
    return postprocess.suppress([found], Nms(**settings))


def test_nms_follows_regression():
    """Trap 8: two boxes that are apart until the second is moved onto the first."""
    boxes, margins = [[0, 0, 10, 10], [10, 0, 20, 10]], [[2], [1]]
    assert len(detect(boxes, margins)) == 2
    assert detect(boxes, margins, [[0, 0, 0, 0], [-1, 0, 0, 0]]).scores.tolist() == [2]


def test_nms_stays_within_a_class_and_negative_margins_are_kept():
    """Trap 8."""
    found = detect([[0, 0, 10, 10]], [[-3, -5]])
    assert (found.labels.tolist(), found.scores.tolist()) == ([0, 1], [-3, -5])


def test_boxes_are_clipped_and_those_moved_out_of_the_image_go():
    found = detect([[80, 0, 100, 10], [80, 50, 100, 60]], [[2], [1]], [[0.5, 0, 0, 0], [3, 0, 0, 0]])
    assert found.boxes.tolist() == [[90, 0, 100, 10]]


def test_the_cap_acts_before_nms_and_an_untrained_class_finds_nothing():
    boxes = [[0, 0, 10, 10], [0, 0, 10, 11], [50, 50, 60, 60]]
    assert detect(boxes, [[3, -np.inf], [2, -np.inf], [1, -np.inf]], max_candidates=2).scores.tolist() == [3]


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
    boxes = as_boxes([[0, 0, 10, 10], [0, 0, 14, 10], [40, 40, 50, 50]])
    assert vote(boxes[:1], boxes, np.array([3.0, 1, 9]), 0.5).tolist() == [[0, 0, 11, 10]]


def test_scores_keep_the_margins_order_however_far_out():
    heads = Heads(Linear.zeros(1, 1), Linear.zeros(0, 1), np.array([[25.0, 3]]))
    scores = heads.scores(np.linspace(-30, 30, 601), np.zeros(601, int))
    assert (np.diff(scores) > 0).all()
    assert 0 < scores[0] < scores[-1] < 1


def test_softmax_scores_are_its_probabilities():
    heads = Heads.uncalibrated(Linear(np.eye(3, dtype=np.float32), np.zeros(3, np.float32)), Linear.zeros(0, 3), 2)
    margins = heads.margins(np.log(np.array([[0.5, 0.3, 0.2]], np.float32)))
    assert heads.scores(margins[0], np.arange(2)) == pytest.approx([0.3, 0.2])
