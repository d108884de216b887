"""The paper's solver for the objective in ``solvers.py``: scikit-learn's ``LinearSVC``, for one class at a time."""

import operator
import warnings
from typing import Any

import numpy as np
import psutil
import torch
from joblib.externals import loky
from scipy import sparse
from torch import Tensor

from classic_rcnn.model.heads import Linear
from classic_rcnn.ops.batching import upload
from classic_rcnn.ops.kernels import compiled
from classic_rcnn.recipe.settings import Svm
from classic_rcnn.threads import stream
from classic_rcnn.training.solvers import BIAS_MULTIPLIER, in_floats

_LIBLINEAR_TOLERANCE = 0.01  # the original's is 0.1; this one takes hardly longer
_WORTH_A_PROCESS = 4e8  # numbers in all the classes' rows; fewer are fitted before a process would have started
_LIBLINEAR_BYTES = 20  # for each number of a class's rows: about four times their size in float32, and a copy to send


def fit_liblinear(rows: Tensor, targets: np.ndarray, settings: Svm, seed: int, jobs: int) -> Linear:
    """With the hinge itself, and from scratch.

    LIBLINEAR's random state belongs to the process, so the classes are fitted in as many processes as memory allows.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    numbers = np.count_nonzero(targets, axis=0) * rows.shape[1]
    affordable = int(psutil.virtual_memory().available / 2 / (_LIBLINEAR_BYTES * numbers.max()))
    processes = min(jobs, affordable, len(numbers)) if numbers.sum() > _WORTH_A_PROCESS else 1
    options: dict[str, Any] = {
        "loss": "hinge",
        "dual": True,
        "C": settings.c,
        "tol": _LIBLINEAR_TOLERANCE,
        "max_iter": 1000,
    }
    options |= {"class_weight": {1: settings.positive_weight, -1: 1}, "intercept_scaling": BIAS_MULTIPLIER}

    def problem(column: np.ndarray) -> tuple[Any, ...]:
        svm = LinearSVC(**options, random_state=seed % 2**32)
        return svm.fit, _without_zeros(rows[upload(np.flatnonzero(column), rows.device)].cpu()), column[column != 0]

    quiet = ("ignore", ConvergenceWarning)  # the original stops at that many iterations too
    if processes > 1:
        with loky.ProcessPoolExecutor(processes, timeout=30, initializer=warnings.simplefilter, initargs=quiet) as pool:
            svms = list(stream(lambda column: pool.submit(*problem(column)).result(), targets.T, processes))
    else:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            svms = [operator.call(*problem(column)) for column in targets.T]
    weights, bias = np.vstack([svm.coef_ for svm in svms]), np.concatenate([svm.intercept_ for svm in svms])
    return Linear(torch.from_numpy(weights).float(), torch.from_numpy(bias).float()).to(rows.device)


def _without_zeros(rows: Tensor) -> sparse.csr_matrix:
    """Most of pool5 is zero. LIBLINEAR keeps only the rest, but would first copy dense rows to float64."""
    starts = np.append(0, np.concatenate([x.count_nonzero(dim=1) for _, x in in_floats(rows)]).cumsum())
    values, columns = np.empty(starts[-1] + 1), np.empty(starts[-1] + 1, np.int32)
    for place, x in in_floats(rows):
        _copy_nonzero(x.contiguous().numpy(), values[starts[place.start] :], columns[starts[place.start] :])
    return sparse.csr_matrix((values[:-1], columns[:-1], starts.astype(np.int32)), shape=tuple(rows.shape))


@compiled()
def _copy_nonzero(rows: np.ndarray, values: np.ndarray, columns: np.ndarray) -> None:
    """It writes one place past the last, so that it need not branch on zeros, which fall too irregularly to predict."""
    count = 0
    for row in rows:
        for column in range(len(row)):
            values[count], columns[count] = row[column], column
            count += row[column] != 0
