"""Bounding-box regression (paper, appendix C): ridge from pool5 to the offsets that reach the object."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from classic_rcnn.arrays import Arrays
from classic_rcnn.boxes import encode
from classic_rcnn.model.heads import Linear
from classic_rcnn.ops.batching import upload
from classic_rcnn.progress import track
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.training.matching import regression_pairs
from classic_rcnn.training.state import Training

_PLENTY = 5000  # pairs that refine a shared regressor for one class
_GRAM_BLOCK = 512


class TrainingPairs(NamedTuple):
    """Boxes that lie near an object, a row for each, in the order of their views."""

    views: np.ndarray
    boxes: np.ndarray  #: each one's number among its view's training boxes
    labels: np.ndarray
    offsets: np.ndarray

    def some(self, rows: np.ndarray) -> "TrainingPairs":
        return TrainingPairs(*(column[rows] for column in self))


def find_pairs(training: Training) -> TrainingPairs:
    settings = training.recipe.regression

    def in_view(number: int) -> TrainingPairs:
        boxes, truth = training.boxes(number), training.views[number].truth
        near, objects = regression_pairs(boxes, truth, settings.min_iou, resolved(settings.per_object))
        return TrainingPairs(
            np.full(len(near), number), near, truth.labels[objects], encode(boxes[near], truth.boxes[objects])
        )

    training.have_proposals()
    return TrainingPairs(
        *map(np.concatenate, zip(*training.map(in_view, range(len(training.views)), "pairing"), strict=True))
    )


def fit_each_class(pairs: TrainingPairs, training: Training, scale: float) -> Arrays:
    """One regressor for each class, fitted one after another so that only one class's rows are in memory."""
    settings, width, device = training.recipe.regression, training.model.features.pool5_width, training.device

    def fit(pairs: TrainingPairs, base: Linear, most: int) -> Linear:
        pairs = pairs.some(training.sample(len(pairs.views), most))

        def choose(number: int, _: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            places = np.arange(*np.searchsorted(pairs.views, [number, number + 1]))
            return pairs.boxes[places], places

        design = torch.empty((len(pairs.views), width + 1), device=device)
        for _, places, pool5 in training.examples(choose, np.unique(pairs.views).tolist(), dense=False):
            design[places[0] : places[-1] + 1, :-1] = pool5
        return fit_ridge(design, upload(pairs.offsets, device), base, scale, resolved(settings.penalty))

    base, most, present = Linear.zeros(4, width, device), settings.max_pairs, np.unique(pairs.labels)
    if settings.shared:
        base, most = fit(pairs, base, most), min(most, _PLENTY)
        present = present if len(present) > 1 else present[:0]  # a lone class has nothing to add
    own = {k: fit(pairs.some(pairs.labels == k), base, most) for k in track(present, len(present), "regression")}
    each = [own.get(label, base) for label in range(len(training.data.classes))]
    return Linear(torch.cat([one.weights for one in each]), torch.cat([one.bias for one in each])).arrays("regressors")


def fit_ridge(design: Tensor, offsets: Tensor, base: Linear, scale: float, penalty: float) -> Linear:
    """A regressor for unscaled pool5, drawn towards ``base``: zero in the paper.

    ``design`` is float32 ``(N, D + 1)``, and is overwritten. Its first D columns hold the pool5 rows; the last
    becomes the constant, whose weight is penalised too. The original also whitens the offsets, which cancels
    exactly, as all four share one penalty: only the centring is left.
    """
    offsets = offsets - base(design[:, :-1])
    design *= scale
    design[:, -1] = 1
    mean = offsets.mean(dim=0)
    if len(design) < design.shape[1]:  # with few pairs, the dual problem is the smaller one
        weights = design.T @ _solve(design, offsets - mean, penalty)
    else:
        weights = _solve(design.T, design.T @ (offsets - mean), penalty)
    return Linear(base.weights + weights[:-1].T * scale, base.bias + weights[-1] + mean)


def _solve(rows: Tensor, wanted: Tensor, penalty: float) -> Tensor:
    """``x`` in ``(rows @ rows.T + penalty * I) x = wanted``. Cholesky's method needs only the lower triangle."""
    gram = rows.new_zeros((len(rows), len(rows)))
    for start in range(0, len(rows), _GRAM_BLOCK):
        end = start + _GRAM_BLOCK
        gram[start:end, :end] = rows[start:end] @ rows[:end].T
    gram.diagonal().add_(penalty)
    factor, failure = torch.linalg.cholesky_ex(gram)
    if failure:  # a penalty so small that rounding outweighs it
        return torch.linalg.solve((gram.tril() + gram.tril(-1).T).double(), wanted.double()).float()
    return torch.cholesky_solve(wanted, factor)
