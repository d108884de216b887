import numpy as np
import pytest
import torch

from classic_rcnn import Dataset, Detections
from classic_rcnn.model.heads import Linear
from classic_rcnn.training.calibration import choose_threshold, fit_calibration, fit_scores, shared_boxes
from classic_rcnn.training.regression import fit_ridge


def design(pool5):
    """The rows, with a spare column for the constant."""
    return torch.from_numpy(np.pad(pool5, ((0, 0), (0, 1))))


@pytest.mark.parametrize("count", [12, 300])
def test_ridge_equals_the_originals_whitened_solution(count):
    rng = np.random.default_rng(0)
    pool5, offsets = (rng.random((count, 40), np.float32), rng.normal([0.1, 0, -0.2, 0], [1, 2, 3, 4], (count, 4)))
    x, mean = np.column_stack([6 * pool5, np.ones(count)]), offsets.mean(axis=0)
    values, vectors = np.linalg.eigh(np.cov(offsets.T, bias=True))
    whiten = vectors @ np.diag((values + 0.001) ** -0.5) @ vectors.T
    beta = np.linalg.solve(x.T @ x + 1000 * np.eye(41), x.T @ (offsets - mean) @ whiten)

    fitted = fit_ridge(design(pool5), torch.from_numpy(offsets).float(), Linear.zeros(4, 40), 6, 1000)
    np.testing.assert_allclose(fitted(torch.from_numpy(pool5)), x @ beta @ np.linalg.inv(whiten) + mean, atol=1e-3)


def test_a_class_with_little_to_say_keeps_to_the_shared_regressor():
    rng = np.random.default_rng(0)
    base, pool5 = (
        Linear(torch.from_numpy(rng.random((4, 9), np.float32)), torch.ones(4)),
        rng.random((3, 9), np.float32),
    )
    fitted = fit_ridge(design(pool5), base(torch.from_numpy(pool5)), base, 6, 1000)
    np.testing.assert_allclose(fitted.weights, base.weights, atol=1e-5)


def test_calibration_finds_each_classs_curve_and_lends_one_to_a_class_without_detections():
    rng = np.random.default_rng(0)
    margins, labels = rng.normal(size=20_000), rng.integers(0, 2, 20_000)
    true = rng.random(20_000) < 1 / (1 + np.exp(-(3 * margins + np.where(labels, 1, -1))))
    np.testing.assert_allclose(fit_calibration(margins, labels, true, 3), [[3, -1], [3, 1], [3, 0]], atol=0.2)


@pytest.mark.parametrize("true", [[], [True] * 4, [False] * 4, [True, True, False, False]])
def test_calibration_never_reverses_the_order(true):
    margins = np.array([-2.0, -1, 1, 2])[: len(true)]
    curves = fit_calibration(margins, np.zeros(len(true), int), np.array(true, bool), 1)
    assert np.isfinite(curves).all()
    assert curves[0, 0] > 0


def test_the_threshold_parts_true_from_false():
    assert choose_threshold(np.array([0.9, 0.1, 0.4, 0.2]), np.array([True, False, True, False]), 2) == 0.3
    assert choose_threshold(np.zeros(0), np.zeros(0, bool), 2) == 0.5


def test_a_rare_class_with_low_margins_still_reaches_the_threshold():
    margins = np.concatenate([np.linspace(2, 1, 8), np.linspace(-0.5, -3, 40), [-1, -1.2], np.linspace(-2.5, -4, 10)])
    labels, true = np.repeat([0, 1], [48, 12]), np.repeat([True, False, True, False], [8, 40, 2, 10])
    fitted = fit_scores(Detections(np.zeros((60, 4), np.float32), margins, labels), true, np.array([8, 2]))
    slopes, intercepts = fitted["calibration"][labels].T
    assert np.array_equal(1 / (1 + np.exp(-slopes * margins - intercepts)) >= fitted["min_score"], true)


def test_classes_share_boxes_only_where_the_labels_often_say_so():
    box, other = [0, 0, 9, 9], [20, 20, 29, 29]
    labels = [["person", "rider", "horse"]] * 60 + [["horse", "person", "rider"]]
    data = Dataset.from_arrays([np.zeros((30, 30), np.uint8)] * 61, [[box, box, other]] * 61, labels)
    assert data.classes == ["horse", "person", "rider"]
    assert shared_boxes(data, 0.7).tolist() == [[True, False, False], [False, True, True], [False, True, True]]


def test_a_class_that_is_not_recognised_does_not_flood_the_output():
    margins = np.concatenate([np.linspace(2, 1, 8), np.linspace(-0.5, -3, 40), np.linspace(-1, -2.9, 60)])
    labels, true = np.repeat([0, 1], [48, 60]), np.repeat([True, False, True], [8, 99, 1])
    fitted = fit_scores(Detections(np.zeros((108, 4), np.float32), margins, labels), true, np.array([8, 2]))
    slope, intercept = fitted["calibration"][1]
    assert (1 / (1 + np.exp(-slope * margins[48:] - intercept)) >= fitted["min_score"]).sum() <= 2
