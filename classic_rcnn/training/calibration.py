"""Turning SVM margins into scores from 0 to 1, and choosing the score from which a detection is shown."""

import numpy as np

_SHARED_FREEDOM = 10  # the curve that all classes share is penalised a hundred times less than a class's own part
_LEAST_SLOPE = 0.1
_F1_TOLERANCE = 0.02


def fit_calibration(margins: np.ndarray, labels: np.ndarray, true: np.ndarray, classes: int) -> np.ndarray:
    """Platt scaling on detections that the SVMs did not train on: ``(classes, 2)`` slopes and intercepts.

    Each class's curve is drawn towards a shared one, which it follows where it has few detections of its own.
    """
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression

    own = sparse.csr_array((np.ones(len(labels)), (np.arange(len(labels)), labels)), (len(labels), classes))
    # Two made-up detections, on the SVMs' margins, keep the fit defined when the real ones are all true or false.
    own = sparse.vstack([own, sparse.csr_array((2, classes))])
    margins, true = np.append(margins, [1, -1])[:, None], np.append(true, [True, False])
    design = sparse.hstack([sparse.csr_array(_SHARED_FREEDOM * margins), own * margins, own], format="csr")
    model = LogisticRegression(solver="newton-cholesky").fit(design, true)
    shared, slopes, intercepts = np.split(model.coef_[0], [1, 1 + classes])
    slopes = np.maximum(_SHARED_FREEDOM * shared + slopes, _LEAST_SLOPE)
    return np.column_stack([slopes, model.intercept_ + intercepts])


def choose_threshold(scores: np.ndarray, true: np.ndarray, objects: int) -> float:
    """Of the thresholds with nearly the best F1, the one that keeps as many detections as there are objects."""
    if not true.any():
        return 0.5
    order = np.argsort(-scores, kind="stable")
    kept = np.arange(1, len(order) + 1)
    f1 = 2 * np.cumsum(true[order]) / (kept + objects)
    last = np.where(f1 >= f1.max() * (1 - _F1_TOLERANCE), np.abs(kept - objects), np.inf).argmin()
    ranked = np.append(scores[order], 0)
    return float(np.clip(np.round((ranked[last] + ranked[last + 1]) / 2, 2), 0.05, 0.95))
