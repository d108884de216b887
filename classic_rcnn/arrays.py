"""Named arrays: the form in which every result is cached, and every model's weights are saved."""

import numpy as np

Arrays = dict[str, np.ndarray]
