"""Spending the first places of a ranking on boxes that differ.

The paper drops a box that repeats a better-ranked one exactly. Its hierarchies also yield many boxes that
differ by a few pixels, and these waste a small budget. They are moved back here, never dropped.
"""

import numpy as np

from classic_rcnn.boxes import area
from classic_rcnn.proposals.compiled import kernel

NEAR_DUPLICATE_IOU = 0.75
LEADERS = 1000


def defer_near_duplicates(boxes: np.ndarray) -> np.ndarray:
    """Put first up to ``LEADERS`` boxes that resemble no leader before them; the rest follow as ranked."""
    rows = np.column_stack([boxes, area(boxes)]).astype(np.float32)
    leads = np.zeros(len(boxes), bool)
    _pick_leaders(rows, np.empty((5, LEADERS), np.float32), leads)
    return np.concatenate([boxes[leads], boxes[~leads]])


@kernel
def _pick_leaders(rows: np.ndarray, leaders: np.ndarray, leads: np.ndarray) -> None:
    """Greedy suppression of rows ``x1 y1 x2 y2 area``; each kept one is a column of ``leaders``."""
    zero, threshold = np.float32(0), np.float32(NEAR_DUPLICATE_IOU)
    count = 0
    for i in range(len(rows)):
        x1, y1, x2, y2, own_area = rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3], rows[i, 4]
        resembles = False
        for j in range(count):
            width = max(min(x2, leaders[2, j]) - max(x1, leaders[0, j]), zero)
            height = max(min(y2, leaders[3, j]) - max(y1, leaders[1, j]), zero)
            resembles |= width * height > threshold * (own_area + leaders[4, j] - width * height)
        if not resembles:
            for column in range(5):
                leaders[column, count] = rows[i, column]
            leads[i] = True
            count += 1
            if count == LEADERS:
                break
