"""Fitting linear SVMs to a fixed set of rows. The mining loop calls one of these."""

import warnings

import numpy as np
import torch

from classic_rcnn.heads import Linear
from classic_rcnn.recipe.settings import Svm

BIAS_MULTIPLIER = 10  # the bias is penalised as the weight of a constant feature of this size
_TOLERANCE = 2e-3  # the joint solver stops once three steps take less than this share off every objective


def fit_liblinear(rows: np.ndarray, targets: np.ndarray, settings: Svm, seed: int) -> Linear:
    """The paper's solver: for each column of ``targets`` (+1, -1, or 0 to skip the row), from scratch, minimise

    ``|w|^2 / 2 + (b / 10)^2 / 2 + C * (2 * sum over positives of hinge + sum over negatives of hinge)``.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    svms = []
    for column in targets.T:
        svm = LinearSVC(
            loss="hinge",
            dual=True,
            C=settings.c,
            class_weight={1: settings.positive_weight, -1: 1},
            intercept_scaling=BIAS_MULTIPLIER,
            tol=0.1,
            max_iter=1000,
            random_state=seed % 2**32,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the original stops there too
            svms.append(svm.fit(rows[column != 0], column[column != 0]))
    weights = np.vstack([svm.coef_ for svm in svms], dtype=np.float32)
    return Linear(weights, np.concatenate([svm.intercept_ for svm in svms], dtype=np.float32))


def fit_joint(rows: np.ndarray, targets: np.ndarray, start: Linear, settings: Svm, steps: int) -> Linear:
    """The same objective with the hinge squared, for all columns at once, by conjugate gradients from ``start``.

    A step reads the rows twice, however many classes there are, and each class takes its own step length.
    """
    x, y = torch.from_numpy(rows), torch.from_numpy(targets).T.contiguous().float()
    cost = 2 * settings.c * torch.where(y > 0, settings.positive_weight, y.abs())

    def scores(w: torch.Tensor) -> torch.Tensor:
        return w[:, :-1] @ x.T + BIAS_MULTIPLIER * w[:, -1:]

    def dot(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return (a * b).sum(dim=1, keepdim=True)

    w = torch.from_numpy(np.column_stack([start.weights, start.bias / BIAS_MULTIPLIER]))
    slack = 1 - y * scores(w)
    direction, previous = torch.zeros_like(w), torch.ones_like(w)
    history = []
    for _ in range(steps):
        pull = cost * slack.relu()
        history.append(dot(w, w) + dot(pull, slack))
        if len(history) > 3 and (history[-4] - history[-1] < _TOLERANCE * history[-1]).all():
            break
        pull *= y
        gradient = w - torch.hstack([pull @ x, BIAS_MULTIPLIER * pull.sum(dim=1, keepdim=True)])
        carry = (dot(gradient, gradient - previous) / (dot(previous, previous) + 1e-30)).relu()  # Polak-Ribiere
        direction, previous = carry * direction - gradient, gradient
        gain, length = y * scores(direction), torch.zeros_like(carry)
        for _ in range(3):  # Newton's method along the direction
            left = slack - length * gain
            active = cost * (left > 0) * gain
            slope = dot(w + length * direction, direction) - dot(active, left)
            length -= slope / (dot(direction, direction) + dot(active, gain) + 1e-30)
        w, slack = w + length * direction, slack - length * gain
    return Linear(w[:, :-1].contiguous().numpy(), BIAS_MULTIPLIER * w[:, -1].numpy())
