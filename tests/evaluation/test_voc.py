import json

import numpy as np
import pytest

from classic_rcnn.evaluation.outcomes import FALSE, IGNORED, TRUE
from classic_rcnn.evaluation.voc import all_point_ap, eleven_point_ap, match_image, pr_curves

A, B, NOWHERE = [0, 0, 10, 10], [50, 50, 60, 60], [200, 200, 210, 210]


@pytest.fixture
def outcomes(make_dataset, found):
    return lambda objects, *rows: match_image(make_dataset(objects)[0], found(*rows)).tolist()


def test_the_published_figures(shared, make_dataset, found):
    folder = shared / "data" / "oracles"
    expected = json.loads((folder / "expected.json").read_text())["voc"]

    def read(kind):
        files = sorted((folder / "voc" / kind).glob("*.txt"))
        lines = [[line.split()[1:] for line in f.read_text().strip().splitlines()] for f in files]
        return [np.array(rows, float) for rows in lines]

    def corners(x, y, w, h):  # the files' far corner, x + w, is inside the box
        return [x, y, x + w + 1, y + h + 1]

    dataset = make_dataset(*([{"box": corners(*row)} for row in rows] for rows in read("groundtruths")))
    detections = [found(*((corners(*row[1:]), row[0]) for row in rows)) for rows in read("detections")]
    curve = pr_curves(dataset, detections, expected["iou"])["cat"]
    assert round(100 * eleven_point_ap(curve), 2) == expected["eleven_point_percent"]
    assert round(100 * all_point_ap(curve), 2) == expected["all_point_percent"]


def test_a_curve_and_both_aps_by_hand(make_dataset, found):
    dataset = make_dataset([{"box": A}, {"box": B}])
    curve = pr_curves(dataset, [found((B, 0.7), (A, 0.9), (NOWHERE, 0.8))])["cat"]
    assert curve.scores.tolist() == [0.9, 0.8, 0.7]
    assert curve.recall.tolist() == [0.5, 0.5, 1]
    assert curve.precision.tolist() == [1, 1 / 2, 2 / 3]
    assert eleven_point_ap(curve) == pytest.approx((6 + 5 * 2 / 3) / 11)
    assert all_point_ap(curve) == pytest.approx((1 + 2 / 3) / 2)


@pytest.mark.parametrize("hits", [3, 6, 7])
def test_a_recall_of_exactly_so_many_tenths_reaches_its_point(make_dataset, found, hits):
    detections = [found((A, 1))] * hits + [found()] * (10 - hits)
    curve = pr_curves(make_dataset(*[[{"box": A}]] * 10), detections)["cat"]
    assert eleven_point_ap(curve) == pytest.approx((hits + 1) / 11)


def test_an_iou_of_exactly_the_threshold_matches(outcomes):
    assert outcomes([{"box": A}], ([0, 0, 10, 5], 1)) == [TRUE]
    assert outcomes([{"box": A}], ([0, 0, 10, 4.99], 1)) == [FALSE]


def test_the_best_score_takes_the_object_and_other_classes_do_not(outcomes):
    assert outcomes([{"box": A}], (A, 0.2), ([0, 0, 10, 6], 0.8), (A, 0.9, 1)) == [FALSE, TRUE, FALSE]


def test_no_fallback_to_the_next_free_object(outcomes):
    assert outcomes([{"box": A}, {"box": [0, 0, 10, 12]}], (A, 0.9), (A, 0.8)) == [TRUE, FALSE]


def test_difficult_objects_stay_and_absorb_any_number(outcomes):
    objects = [{"box": [0, 0, 10, 12]}, {"box": A, "difficult": True}]
    assert outcomes(objects, (A, 0.9), (A, 0.8)) == [IGNORED, IGNORED]


def test_a_crowd_absorbs_what_lies_inside_but_steals_no_object(outcomes):
    objects = [{"box": [0, 0, 100, 100], "crowd": True}, {"box": A}]
    rows = ([0, 0, 10, 8], 0.9), (B, 0.8), (B, 0.7), ([96, 0, 106, 10], 0.6), (B, 0.5, 1), ([5, 5, 5, 5], 0.4)
    assert outcomes(objects, *rows) == [TRUE, IGNORED, IGNORED, FALSE, FALSE, FALSE]


def test_ties_go_in_image_order_then_as_given(make_dataset, found):
    dataset = make_dataset([], [{"box": A}], ids=[2, 1])
    curve = pr_curves(dataset, [found((A, 0.5)), found((B, 0.5), (A, 0.5), (A, 0.5))])["cat"]
    assert curve.recall.tolist() == [0, 0, 1, 1]
