"""Bounding-box regression (paper, appendix C): ridge from pool5 to the offsets that reach the object."""

import numpy as np

from classic_rcnn.heads import Linear


def fit_ridge(design: np.ndarray, offsets: np.ndarray, scale: float, penalty: float) -> Linear:
    """A regressor for unscaled pool5. ``design`` is float32 ``(N, D + 1)``, and is overwritten.

    Its first D columns hold the pool5 rows; the last becomes the constant, whose weight is penalised too. The
    original also whitens the offsets, which cancels exactly, as all four share one penalty: only centring is left.
    """
    from sklearn.linear_model import Ridge

    design *= scale
    design[:, -1] = 1
    mean = offsets.mean(axis=0)
    ridge = Ridge(alpha=penalty, fit_intercept=False, solver="cholesky", copy_X=False).fit(design, offsets - mean)
    return Linear((ridge.coef_[:, :-1] * scale).astype(np.float32), (ridge.coef_[:, -1] + mean).astype(np.float32))
