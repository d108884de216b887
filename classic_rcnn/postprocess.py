"""From scored regions to detections, in the original's order: keep the best, regress, clip, then NMS."""

from collections.abc import Sequence

import numpy as np

from classic_rcnn.boxes import clip, decode, sizes
from classic_rcnn.detections import Detections
from classic_rcnn.heads import Heads
from classic_rcnn.settings import Nms
from classic_rcnn.suppression import nms


def candidates(boxes: np.ndarray, margins: np.ndarray, settings: Nms) -> tuple[Detections, np.ndarray]:
    """Each class's best boxes, however low they score, with margins for scores; and the row that each came from."""
    best = np.argsort(-margins, axis=0, kind="stable")[: settings.max_candidates]
    labels, ranks = np.nonzero(-np.inf < np.take_along_axis(margins, best, axis=0).T)
    rows = best[ranks, labels]
    return Detections(boxes[rows], margins[rows, labels].astype(np.float64), labels), rows


def regress(found: Detections, rows: np.ndarray, pool5: np.ndarray, heads: Heads, size: tuple[int, int]) -> Detections:
    """Move each box by its class's regressor, and clip it to the image. Scores stay as they are."""
    offsets = np.zeros_like(found.boxes)
    for label in np.unique(found.labels) if len(heads.regressors.bias) else ():
        own = found.labels == label
        offsets[own] = heads.offsets(label, pool5[rows[own]])
    moved = Detections(clip(decode(found.boxes, offsets), *size), found.scores, found.labels)
    return moved.select((sizes(moved.boxes) > 0).all(axis=1))


def suppress(parts: Sequence[Detections], settings: Nms) -> Detections:
    """NMS within each class, over the candidates of all the views of an image."""
    found = Detections.concatenate(parts)
    survivors = []
    for label in np.unique(found.labels):
        own = found.select(found.labels == label)
        survivors.append(own.select(nms(own.boxes, own.scores, settings.iou)))
    return Detections.concatenate(survivors)
