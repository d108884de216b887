"""Fitting linear SVMs to a fixed set of rows: all classes at once, on tensors. ``liblinear.py`` fits them one by one.

For each column of ``targets`` (+1, -1, or 0 to skip the row), both minimise

    |w|^2 / 2 + (b / 10)^2 / 2 + C * (2 * sum of the positives' losses + sum of the negatives' losses).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from classic_rcnn.model.heads import Linear
from classic_rcnn.ops.batching import upload
from classic_rcnn.recipe.settings import Svm

BIAS_MULTIPLIER = 10  # the bias is penalised as the weight of a constant feature of this size
_TOLERANCE = 2e-3  # the joint solver stops once three steps take less than this share off every objective
_CHUNK = {"cpu": 2**20, "cuda": 2**26}  # numbers that are widened to float32 at once
_LINE_STEPS = 8


class Loss(NamedTuple):
    """A loss of the slack, ``1 - y * score``. From a slack of 0 its slope rises by 1 each ``width``, up to ``top``."""

    width: float
    top: float

    def slope(self, slack: Tensor) -> Tensor:
        return (slack / self.width).clamp(0, self.top)

    def value(self, slack: Tensor) -> Tensor:
        slope = self.slope(slack)
        return slope * (slack - slope * self.width / 2)


SQUARED_HINGE = Loss(0.5, torch.inf)
#: The paper's hinge with its corner rounded, so that it has a gradient everywhere. The rounding lies inside the margin:
#: outside, it would push negatives just under the threshold of mining, which the true hinge would then be missing.
ROUNDED_HINGE = Loss(0.1, 1)


def in_floats(rows: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Float16 rows in float32, a few at a time, each with its place."""
    count = max(_CHUNK[rows.device.type] // rows.shape[1], 1)
    for start in range(0, max(len(rows), 1), count):
        yield slice(start, start + count), rows[start : start + count].float()


def fit_joint(rows: Tensor, targets: np.ndarray, start: Linear, settings: Svm, loss: Loss, steps: int) -> Linear:
    """All the columns at once, by conjugate gradients from ``start``.

    A step reads the rows twice, however many classes there are, and each class takes its own step length.
    """
    y = upload(targets.T, rows.device).float()
    cost = settings.c * torch.where(y > 0, settings.positive_weight, y.abs())
    mean = rows[:: len(rows) // 1000 + 1].float().mean(dim=0) / BIAS_MULTIPLIER

    def scores(w: Tensor) -> Tensor:
        return torch.hstack([w[:, :-1] @ x.T for _, x in in_floats(rows)]) + BIAS_MULTIPLIER * w[:, -1:]

    def pulled(pull: Tensor) -> Tensor:
        total = pull.new_zeros((len(pull), rows.shape[1]))
        for place, x in in_floats(rows):
            total.addmm_(pull[:, place], x)
        return torch.hstack([total, BIAS_MULTIPLIER * pull.sum(dim=1, keepdim=True)])

    def centred(gradient: Tensor) -> Tensor:
        """The step that this gradient would give on rows less their mean, which otherwise dwarfs all else in them."""
        weights = gradient[:, :-1] - gradient[:, -1:] * mean
        return torch.hstack([weights, gradient[:, -1:] - _dot(weights, mean)])

    w = torch.hstack([start.weights, start.bias[:, None] / BIAS_MULTIPLIER])
    slack = 1 - y * scores(w)
    direction, previous, previous_size = torch.zeros_like(w), torch.zeros_like(w), torch.ones_like(w[:, :1])
    history = []
    for step in range(steps):
        history.append(_dot(w, w) / 2 + _dot(cost, loss.value(slack)))
        if step and step % 3 == 0 and (history[-4] - history[-1] < _TOLERANCE * history[-1]).all():
            break
        gradient = w - pulled(cost * y * loss.slope(slack))
        downhill = centred(gradient)
        carry = (_dot(downhill, gradient - previous) / (previous_size + 1e-30)).relu()  # Polak-Ribiere
        direction, previous, previous_size = carry * direction - downhill, gradient, _dot(downhill, gradient)
        gain = y * scores(direction)
        length = _best_length(w, direction, slack, gain, cost, loss)
        w, slack = w + length * direction, slack - length * gain
    return Linear(w[:, :-1].contiguous(), BIAS_MULTIPLIER * w[:, -1])


def _best_length(w: Tensor, direction: Tensor, slack: Tensor, gain: Tensor, cost: Tensor, loss: Loss) -> Tensor:
    """Newton's method along each class's direction, kept between lengths known to be too short and too long."""
    along, size, pull = _dot(w, direction), _dot(direction, direction) + 1e-30, cost * gain
    length, short, long = torch.zeros_like(size), torch.zeros_like(size), torch.full_like(size, torch.inf)
    for _ in range(_LINE_STEPS):
        slopes = loss.slope(slack - length * gain)
        slope = along + length * size - _dot(pull, slopes)
        curvature = size + _dot(pull * gain, (slopes > 0) & (slopes < loss.top)) / loss.width
        short, long = torch.where(slope < 0, length, short), torch.where(slope < 0, long, length)
        newton = length - slope / curvature
        between = torch.where(short > 0, (short * long).sqrt(), long / 16)
        length = torch.where((newton >= short) & (newton <= long) & ((newton > 0) | (long == 0)), newton, between)
    return length


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(dim=1, keepdim=True)
