import numpy as np
import pytest
from sklearn.svm import LinearSVC

from classic_rcnn.heads import Linear
from classic_rcnn.recipe.settings import Svm
from classic_rcnn.training.scaling import feature_scale
from classic_rcnn.training.svm import Examples, Miner

CLASSES, WIDTH, BOXES = 3, 30, 400


@pytest.fixture(scope="module")
def images():
    """Each image has 4 positives for each of the first two classes; all else is negative. Class 2 has none."""
    rng, made = np.random.default_rng(0), []
    directions = rng.normal(size=(2, WIDTH))
    for number in range(30):
        features, targets = rng.normal(1, 1, (BOXES, WIDTH)), np.full((BOXES, CLASSES), -1, np.int8)
        for label in range(2):
            features[4 * label : 4 * label + 4] += 0.9 * directions[label]
            targets[4 * label : 4 * label + 4, label] = 1
        made.append(Examples(number, np.arange(BOXES), features.astype(np.float32), targets))
    return made


def miner_for(images, scale=2.5, **settings):
    positives = [Examples(e.image, e.boxes[:8], e.features[:8], np.maximum(e.targets[:8], 0)) for e in images]
    return Miner(positives, 8 * len(images), Linear.zeros(CLASSES, WIDTH), scale, Svm(**settings), seed=0)


def objective(weights, bias, rows, y, power):
    losses = np.maximum(1 - y * (rows @ weights + bias), 0) ** power
    return weights @ weights / 2 + (bias / 10) ** 2 / 2 + 0.001 * (np.where(y > 0, 2, 1) * losses).sum()


@pytest.mark.parametrize(("solver", "loss", "power"), [("liblinear", "hinge", 1), ("joint", "squared_hinge", 2)])
def test_mining_reaches_the_objective_of_one_fit_on_all_negatives(images, solver, loss, power):
    miner = miner_for(images, solver=solver)
    assert any(miner.mine(images) == 0 for _ in range(8))
    rows, targets = 2.5 * np.vstack([e.features for e in images]), np.vstack([e.targets for e in images])
    assert miner.caches.size < len(rows) / 3
    for label in range(2):
        y, options = (targets[:, label], {"class_weight": {1: 2, -1: 1}, "intercept_scaling": 10, "random_state": 0})
        whole = LinearSVC(loss=loss, C=0.001, tol=1e-3, max_iter=100_000, **options).fit(rows, y)
        best = objective(whole.coef_[0], whole.intercept_[0], rows, y, power)
        mined = objective(miner.svms.weights[label], miner.svms.bias[label], rows, y, power)
        assert mined == pytest.approx(best, rel=0.01)


def test_a_class_with_no_positives_scores_nothing(images):
    miner = miner_for(images)
    miner.mine(images[:2])
    assert np.isneginf(miner.result()(images[0].features)).all(axis=0).tolist() == [False, False, True]


def test_memory_is_bounded_and_the_svm_still_separates(images):
    miner = miner_for(images, memory_gb=200 * WIDTH * 4 / 1e9)
    miner.mine(images)
    assert miner.caches.size <= 200 + 8 * len(images)
    assert (miner.caches.targets > 0).sum() == 8 * len(images)
    assert set(np.argsort(-miner.result()(images[0].features)[:, 0])[:4]) == {0, 1, 2, 3}


def test_one_scalar_brings_the_mean_norm_to_20(images):
    """Trap 5: rows keep their relative lengths, and the result does not depend on the features' own scale."""
    assert feature_scale([np.array([1.0, 3.0]), np.array([8.0])]) == 5
    margins = []
    for unit in (1, 64):
        scaled = [Examples(e.image, e.boxes, unit * e.features, e.targets) for e in images[:5]]
        miner = miner_for(scaled, feature_scale(np.linalg.norm(e.features, axis=1) for e in scaled))
        miner.mine(scaled)
        margins.append(miner.result()[:2](scaled[0].features))
    np.testing.assert_allclose(*margins, atol=1e-4)


def test_a_folds_svms_learn_nothing_from_its_images(images):
    miner = miner_for(images[:4])
    miner.mine(images[:4])
    folds = np.array([0, 0, 1, 1])
    before = miner.without_folds(folds, 2)
    miner.caches.features[miner.caches.origins[:, 0] < 2] *= -1
    after = miner.without_folds(folds, 2)
    assert (before.weights[:CLASSES] == after.weights[:CLASSES]).all()
    assert (before.weights[CLASSES] != after.weights[CLASSES]).any()
