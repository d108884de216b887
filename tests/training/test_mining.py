from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.svm import LinearSVC

from classic_rcnn.model.heads import Linear
from classic_rcnn.recipe.settings import Svm
from classic_rcnn.training import liblinear, solvers
from classic_rcnn.training.liblinear import fit_liblinear
from classic_rcnn.training.mining import Miner
from classic_rcnn.training.solvers import ROUNDED_HINGE, fit_joint
from classic_rcnn.training.state import Examples
from classic_rcnn.training.train import extract_features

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
        origins = np.column_stack([np.full(BOXES, number), np.arange(BOXES)])
        made.append(Examples(origins, targets, torch.from_numpy(features).float()))
    return made


def miner_for(images, scale=2.5, **settings):
    """A miner that holds the positives, and has had its first fit on a few negatives of each image."""
    positives = (Examples(e.origins[:8], np.maximum(e.targets[:8], 0), e.features[:8]) for e in images)
    miner = Miner(positives, 8 * len(images), scale, Svm(**settings))
    miner.start(Examples(*(column[-10:] for column in e)) for e in images)
    return miner


def stacked(images):
    """All the rows, scaled, with the targets of the two classes that have positives."""
    return 2.5 * torch.vstack([e.features for e in images]), np.vstack([e.targets[:, :2] for e in images])


def objective(weights, bias, rows, y, loss):
    losses = np.maximum(1 - y * (rows @ weights + bias), 0) ** {"hinge": 1, "squared_hinge": 2}[loss]
    return weights @ weights / 2 + (bias / 10) ** 2 / 2 + 0.001 * (np.where(y > 0, 2, 1) * losses).sum()


def assert_as_good_as_one_exact_fit(svms, rows, targets, loss):
    rows, options = rows.double().numpy(), {"class_weight": {1: 2, -1: 1}, "intercept_scaling": 10, "random_state": 0}
    for label, y in enumerate(targets.T):
        whole = LinearSVC(loss=loss, C=0.001, tol=1e-3, max_iter=100_000, **options).fit(rows, y)
        best = objective(whole.coef_[0], whole.intercept_[0], rows, y, loss)
        reached = objective(svms.weights[label].numpy(), svms.bias[label].item(), rows, y, loss)
        assert reached == pytest.approx(best, rel=0.01)


def scales_of(batches, dense=lambda rows: rows):
    """The factors that the features stage finds for pool5 and for the SVMs' layer, given these pool5 rows."""
    training = SimpleNamespace(
        views=batches,
        store_features=lambda views: None,
        sample=lambda total, count: np.arange(total),
        examples=lambda *_, **__: (Examples(None, None, rows) for rows in batches),
        model=SimpleNamespace(features=SimpleNamespace(dense=dense)),
    )
    return extract_features.__wrapped__(training)["scales"].tolist()


@pytest.mark.parametrize(("solver", "loss"), [("liblinear", "hinge"), ("joint", "squared_hinge")])
def test_mining_reaches_the_objective_of_one_fit_on_all_negatives(images, solver, loss):
    miner, (rows, targets) = miner_for(images, solver=solver), stacked(images)
    assert any(miner.mine(images) == 0 for _ in range(8))
    assert miner.caches.size < len(rows) / 3
    final = miner.classifiers(seed=0, jobs=1)  # its weights are for unscaled rows
    assert_as_good_as_one_exact_fit(Linear(final.weights / 2.5, final.bias), rows, targets, loss)


def test_the_joint_solver_with_the_rounded_hinge_comes_near_linear_svc_on_rows_after_a_relu(images):
    rows, targets = stacked(images[:10])
    rows = rows.relu().half()
    svms = fit_joint(rows, targets, Linear.zeros(2, WIDTH), Svm(), ROUNDED_HINGE, steps=60)
    assert_as_good_as_one_exact_fit(svms, rows, targets, "hinge")


def test_linear_svc_gives_the_same_bits_in_several_processes_as_in_one(images, monkeypatch):
    rows, targets = stacked(images[:5])
    pools, start_pool = [], liblinear.loky.ProcessPoolExecutor

    def counted(processes, **options):
        pools.append(processes)
        return start_pool(processes, **options)

    monkeypatch.setattr(liblinear, "_WORTH_A_PROCESS", 0)
    monkeypatch.setattr(liblinear.loky, "ProcessPoolExecutor", counted)
    one, several = (fit_liblinear(rows.half(), targets, Svm(), seed=3, jobs=jobs) for jobs in (1, 2))
    assert pools == [2]
    assert torch.equal(one.weights, several.weights)
    assert torch.equal(one.bias, several.bias)


def test_a_class_with_no_positives_scores_nothing(images):
    miner = miner_for(images)
    miner.mine(images[:2])
    assert miner.classifiers(0, 1)(images[0].features).isneginf().all(dim=0).tolist() == [False, False, True]


def test_memory_is_bounded_and_the_svm_still_separates(images):
    miner = miner_for(images, memory_gb=200 * WIDTH * 2 / 1e9)  # which is 200 rows, in 16 bits
    miner.mine(images)
    assert miner.caches.size <= 200 + 8 * len(images)
    assert (miner.caches.targets > 0).sum() == 8 * len(images)
    assert set(miner.classifiers(0, 1)(images[0].features)[:, 0].topk(4).indices.tolist()) == {0, 1, 2, 3}


def test_one_scalar_brings_the_mean_norm_to_20(images):
    """Rows are not normalised one by one: they keep their relative lengths, and their own scale does not matter."""
    assert scales_of([torch.tensor([[1.0, 0], [0, 3]]), torch.tensor([[8.0, 0]])], lambda rows: 2 * rows) == [5, 2.5]
    margins = []
    for unit in (1, 64):
        scaled = [e._replace(features=unit * e.features) for e in images[:5]]
        miner = miner_for(scaled, scales_of([e.features for e in scaled])[1])
        miner.mine(scaled)
        margins.append(miner.classifiers(0, 1)(scaled[0].features)[:, :2])
    np.testing.assert_allclose(*margins, atol=1e-4)


def test_a_folds_svms_learn_nothing_from_its_images(images, monkeypatch):
    """The folds are fitted together, so they share the solver's number of steps and the mean that it centres on.

    Neither moves the optimum. Both are held still here, so that the weights must be the same to the last bit.
    """
    miner = miner_for(images[:4])
    miner.mine(images[:4])
    monkeypatch.setattr(solvers, "_TOLERANCE", -np.inf)
    folds, rows = np.array([0, 0, 1, 1]), miner.caches.features.round_()  # whole numbers add up exactly in any order
    before = miner.without_folds(folds, 2, seed=0)
    held_out = torch.from_numpy(miner.caches.origins[:, 0] < 2)
    rows[held_out] = rows[held_out].flip(0)
    after = miner.without_folds(folds, 2, seed=0)
    assert torch.equal(before[0].weights, after[0].weights)
    assert not torch.equal(before[1].weights[0], after[1].weights[0])
