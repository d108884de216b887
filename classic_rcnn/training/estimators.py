"""Fitting a researcher's own scikit-learn estimator, one clone for each class, on the rows that mining found."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from classic_rcnn.model.heads import Estimators, Linear


def fit_estimators(estimator: Any, rows: Tensor, targets: np.ndarray, scale: float, seed: int) -> Linear | Estimators:
    """``rows`` have been multiplied by ``scale``. A clone sees 1 for its class's objects, and 0 for its negatives.

    Estimators that turn out to be linear become plain weights, which can be saved.
    """
    from sklearn.base import clone

    fitted, on_host = list[Any](), rows.cpu()
    for column in targets.T:
        fitted.append(clone(estimator, safe=False) if (column > 0).any() and (column < 0).any() else None)
        if (own := fitted[-1]) is not None:
            settings = own.get_params() if hasattr(own, "get_params") else {}
            if unseeded := [key for key, value in settings.items() if key.endswith("random_state") and value is None]:
                own.set_params(**dict.fromkeys(unseeded, seed % 2**32))
            own.fit(on_host[column != 0].float().numpy(), (column[column != 0] > 0).astype(int))
    estimators, probe = Estimators(fitted, scale), on_host[:: len(rows) // 200 + 1].float() / scale
    margins, linear = estimators(probe), _as_linear(fitted, scale, rows.shape[1])
    is_linear = linear is not None and torch.allclose(linear(probe), margins, rtol=1e-3, atol=1e-3)
    return linear.to(rows.device) if linear is not None and is_linear else estimators


def _as_linear(fitted: list[Any], scale: float, width: int) -> Linear | None:
    linear = Linear.zeros(len(fitted), width)
    for label, estimator in enumerate(fitted):
        if estimator is None:
            linear.bias[label] = -torch.inf
        elif np.size(getattr(estimator, "coef_", ())) == width:
            linear.weights[label] = torch.tensor(np.ravel(estimator.coef_) * scale)
            linear.bias[label] = float(np.ravel(getattr(estimator, "intercept_", 0))[0])
        else:
            return None
    return linear
