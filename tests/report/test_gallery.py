import numpy as np
import pytest

from classic_rcnn import Dataset, Detections
from classic_rcnn.boxes import as_boxes
from classic_rcnn.evaluation.mistakes import FALSE_POSITIVES, MISSES, Cause, find_mistakes
from classic_rcnn.report.drawing import class_colour
from classic_rcnn.report.gallery import DETECTION, TRUTH, examples, worst_mistakes

IMAGE = np.zeros((200, 300, 3), np.uint8)


def detections(boxes, scores, label=0):
    return Detections(as_boxes(boxes), np.array(scores, float), np.full(len(scores), label))


def worst(data, found, causes):
    mistakes = find_mistakes(data, found, [as_boxes([])] * len(data), min_score=0.5, nms_iou=0.3)
    return worst_mistakes(data, found, mistakes, causes)


def extent(picture, colour):
    rows, columns = np.nonzero((picture == colour).all(axis=2))
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def test_a_close_up_shows_both_boxes_in_their_places():
    data = Dataset.from_arrays([IMAGE], [[[100, 50, 200, 150]]], [["cat"]])
    (one,) = worst(data, [detections([[125, 75, 175, 125]], [0.9])], FALSE_POSITIVES)
    assert (one.cause, one.detected, one.score, one.truth, one.overlap) == (Cause.LOCALISATION, "cat", 0.9, "cat", 0.25)
    assert extent(one.picture, TRUTH) == pytest.approx(260 * np.array([1, 1, 5, 5]) / 6, abs=3.5)
    assert extent(one.picture, DETECTION) == pytest.approx(260 * np.array([1, 1, 2, 2]) / 3, abs=1)


def test_a_rare_cause_has_its_place_and_an_image_stands_once_for_a_cause():
    data = Dataset.from_arrays([IMAGE] * 20, [[[0, 0, 10 + i, 10]] for i in range(20)], [["cat"]] * 20)
    found = [detections([[100, 100, 150, 150]] * 2, [0.59 + i / 100, 0.6 + i / 100]) for i in range(20)]
    found[0] = detections([[0, 0, 10, 30]], [0.5])
    shown = worst(data, found, FALSE_POSITIVES)
    assert [one.cause for one in shown] == [Cause.LOCALISATION] + [Cause.BACKGROUND] * 9
    assert [one.score for one in shown[1:]] == [0.6 + i / 100 for i in range(19, 10, -1)]
    assert [one.image_name for one in worst(data, found, MISSES)] == [data[i].name for i in range(19, 9, -1)]


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000), (3000, 2)])
def test_an_image_may_have_any_shape(shape):
    data = Dataset.from_arrays([np.zeros(shape, np.uint8)], [[[0, 0, *shape[::-1]]]], [["cat"]])
    found = [Detections.empty()]
    (one,) = worst(data, found, MISSES)
    assert (one.picture.shape, one.detected, one.overlap) == ((260, 260, 3), None, None)
    assert len(examples(data, found, 0.5)) == 1


def test_an_example_shows_the_labels_beside_what_reaches_its_classs_threshold():
    data = Dataset.from_arrays([IMAGE], [[[150, 50, 300, 150]]], [["dog"]], ["cat", "dog"])
    found = [detections([[0, 50, 75, 150]], [0.4])]
    (shown,), (hidden,) = (examples(data, found, least) for least in ({"cat": 0.3}, {"dog": 0.3}))
    assert extent(shown.truth, class_colour(1))[::2] == [320, 640]
    assert extent(shown.picture, class_colour(0))[::2] == [0, 160]
    assert (shown.legend, hidden.legend, hidden.picture.any()) == ({0: "cat", 1: "dog"}, {1: "dog"}, False)


def test_a_name_that_no_font_has_is_tagged_by_number(system_fonts):
    system_fonts([])
    data = Dataset.from_arrays([IMAGE] * 9, [[]] * 9, [[]] * 9, ["кот café", "猫"])
    shown = examples(data, [detections([[0, 0, 50, 50]], [0.9], i % 2) for i in range(9)], 0.5)
    assert len(shown) == 6
    assert [example.legend for example in shown[:2]] == [{0: "кот café"}, {1: "#2 猫"}]
