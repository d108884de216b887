import numpy as np
import pytest

from classic_rcnn import Dataset, Detections
from classic_rcnn.boxes import as_boxes
from classic_rcnn.evaluation import voc
from classic_rcnn.evaluation.bootstrap import interval, resampled_maps, weighted_maps
from classic_rcnn.evaluation.metrics import compute_metrics

BOXES = as_boxes([[0, 0, 10, 10], [20, 20, 30, 30], [0, 20, 10, 30]])


def results(images, skill, seed=0):
    """Each image has two objects. A detection on one of them has the right class with this probability."""
    labels = np.random.default_rng(0).integers(0, 3, (images, 3))
    data = Dataset.from_arrays(
        [np.zeros((32, 32, 3), np.uint8)] * images, [BOXES[:2]] * images, labels[:, :2], ["a", "b", "c"]
    )
    rng = np.random.default_rng(seed)
    return data, [Detections(BOXES, rng.random(3), (own + (rng.random(3) > skill)) % 3) for own in labels]


def maps(images, skill, seed):
    data, found = results(images, skill, seed)
    return resampled_maps(data, voc.match(data, found), 200)


def test_a_draw_scores_as_a_data_set_of_the_drawn_images_would():
    data, found = results(6, 0.7)
    times = np.vstack([np.ones(6, int), [6, 0, 0, 0, 0, 0], np.random.default_rng(1).multinomial(6, [1 / 6] * 6, 20)])
    draws = [np.repeat(np.arange(6), row) for row in times]
    expected = [compute_metrics(data.subset(draw), [found[i] for i in draw])["voc07"]["mAP"] for draw in draws]
    assert weighted_maps(data, voc.match(data, found), times) == pytest.approx(expected)


def test_the_interval_tells_a_real_difference_from_luck():
    baseline = maps(150, 0.8, seed=1)
    assert interval(baseline, baseline) == (0, 0)
    low, high = interval(maps(150, 0.8, seed=2), baseline)
    assert low < 0 < high
    assert interval(maps(150, 0.5, seed=2), baseline)[1] < 0


def test_copies_of_the_images_make_the_interval_no_narrower():
    (data, found), copies = results(20, 0.7), np.repeat(np.arange(20), 5)
    copied = data.subset(copies)
    drawn_together = resampled_maps(copied, voc.match(copied, [found[i] for i in copies]), 100, groups=copies)
    assert drawn_together == pytest.approx(resampled_maps(data, voc.match(data, found), 100))


def test_a_draw_with_no_objects_is_left_out():
    data = Dataset.from_arrays([np.zeros((32, 32, 3), np.uint8)] * 2, [BOXES[:1], []], [[0], []])
    found = [Detections(BOXES[:1], np.ones(1), np.zeros(1, int)), Detections.empty()]
    right, nothing = (resampled_maps(data, voc.match(data, own)) for own in (found, found[1:] * 2))
    assert interval(right, nothing) == (1, 1)
