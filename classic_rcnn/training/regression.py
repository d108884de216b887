"""Bounding-box regression (paper, appendix C): ridge from pool5 to the offsets that reach the object."""

import numpy as np

from classic_rcnn.heads import Linear


def fit_ridge(design: np.ndarray, offsets: np.ndarray, base: Linear, scale: float, penalty: float) -> Linear:
    """A regressor for unscaled pool5, drawn towards ``base``: zero in the paper.

    ``design`` is float32 ``(N, D + 1)``, and is overwritten. Its first D columns hold the pool5 rows; the last
    becomes the constant, whose weight is penalised too. The original also whitens the offsets, which cancels
    exactly, as all four share one penalty: only the centring is left.
    """
    from sklearn.linear_model import Ridge

    offsets = offsets - base(design[:, :-1])
    design *= scale
    design[:, -1] = 1
    mean = offsets.mean(axis=0)
    ridge = Ridge(alpha=penalty, fit_intercept=False, solver="cholesky", copy_X=False).fit(design, offsets - mean)
    weights, bias = base.weights + ridge.coef_[:, :-1] * scale, base.bias + ridge.coef_[:, -1] + mean
    return Linear(weights.astype(np.float32), bias.astype(np.float32))
