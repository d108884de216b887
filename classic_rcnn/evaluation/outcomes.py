"""What the VOC and COCO rules share: a detection's outcome, overlaps, and the precision envelope."""

import numpy as np

from classic_rcnn.boxes import area, intersection, iou
from classic_rcnn.data.dataset import Sample
from classic_rcnn.detections import Detections

# Matching gives each detection one of these. An ignored detection is neither true nor false.
FALSE, TRUE, IGNORED = 0, 1, 2


def best_first(scores: np.ndarray) -> np.ndarray:
    """The indices that sort by falling score. Ties keep their given order."""
    return np.argsort(-scores, kind="stable")


def overlaps(sample: Sample, found: Detections) -> np.ndarray:
    """The overlap of each detection with each object, ``(detections, objects)``; -1 across classes.

    This is IoU, except with a crowd region, where it is the share of the detection that lies inside.
    """
    overlap = iou(found.boxes, sample.boxes)
    if sample.crowd.any():
        inside = intersection(found.boxes, sample.boxes[sample.crowd])
        overlap[:, sample.crowd] = np.divide(inside, area(found.boxes)[:, None], out=inside, where=inside > 0)
    return np.where(found.labels[:, None] == sample.labels, overlap, -1.0)


def envelope(precision: np.ndarray) -> np.ndarray:
    """At each point of a curve, the highest precision there or at any later point."""
    return np.maximum.accumulate(precision[::-1])[::-1]


def sampled_ap(recall: np.ndarray, precision: np.ndarray, levels: np.ndarray) -> float:
    """The mean, over recall levels, of the highest precision at that recall or more (0 if none)."""
    return float(np.append(envelope(precision), 0.0)[np.searchsorted(recall, levels)].mean())
