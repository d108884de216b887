import numpy as np

from classic_rcnn.boxes import as_boxes
from classic_rcnn.data.views import Truth
from classic_rcnn.training.matching import (
    BACKGROUND,
    IGNORED,
    regression_pairs,
    svm_negatives,
    svm_positives,
    window_labels,
)

NONE = as_boxes([]), np.zeros(0, int)
TRUTH = Truth(as_boxes([[0, 0, 100, 100]]), np.array([1]), *NONE)
# Each of these overlaps the object by its height in per cent.
BOXES = as_boxes([[0, 0, 100, height] for height in (29, 30, 49, 50, 60, 61, 100)])


def test_each_stage_has_its_own_rule():
    """The stages share no threshold: from 0.5 for the network, under 0.3 against the SVM, over 0.6 for regression."""
    assert window_labels(BOXES, TRUTH, 0.5).tolist() == [BACKGROUND] * 3 + [1] * 4
    assert svm_negatives(BOXES, TRUTH, 2, 0.3)[:, 1].tolist() == [True] + [False] * 6
    assert regression_pairs(BOXES, TRUTH, 0.6)[0].tolist() == [5, 6]


def test_proposals_are_svm_positives_only_if_asked_and_then_a_spread_few():
    assert len(svm_positives(BOXES, TRUTH, 1.0, np.array([6]))[0]) == 0
    assert svm_positives(BOXES, TRUTH, 0.6, np.array([6]))[0].tolist() == [4, 5, 6]
    assert svm_positives(BOXES, TRUTH, 0.5, np.array([2]))[0].tolist() == [4, 6]


def test_a_box_on_another_class_is_a_negative():
    assert svm_negatives(BOXES, TRUTH, 2, 0.3)[:, 0].all()


def test_a_threshold_of_zero_takes_the_boxes_with_no_overlap():
    boxes = as_boxes([[99, 0, 120, 9], [100, 0, 120, 9]])
    assert svm_negatives(boxes, TRUTH, 2, 0)[:, 1].tolist() == [False, True]


def test_a_crowd_gives_neither_positives_nor_negatives():
    crowd, boxes = Truth(*NONE, TRUTH.boxes, TRUTH.labels), as_boxes([[10, 10, 20, 20], [200, 0, 220, 20]])
    assert window_labels(boxes, crowd, 0.5).tolist() == [IGNORED, BACKGROUND]
    assert svm_negatives(boxes, crowd, 2, 0.3).tolist() == [[True, False], [True, True]]
    assert len(regression_pairs(TRUTH.boxes, crowd, 0.6)[0]) == 0
