"""The one number that scales a layer's features. The paper's C and lambda have their meaning only at this scale."""

from collections.abc import Iterable

import numpy as np

MEAN_NORM = 20
SAMPLE = 200  #: the mean is taken over so many images, and so many boxes in each


def feature_scale(norms: Iterable[np.ndarray]) -> float:
    """The factor that brings rows of these norms to a mean norm of 20. Rows are not normalised one by one."""
    return MEAN_NORM / max(float(np.concatenate(list(norms)).mean()), 1e-12)
