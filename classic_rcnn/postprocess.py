"""From scored regions to detections, in the original's order: keep the best, regress, clip, then NMS."""

from collections.abc import Sequence

import numpy as np

from classic_rcnn.boxes import area, clip, decode
from classic_rcnn.detections import Detections
from classic_rcnn.heads import Heads, Rows
from classic_rcnn.ops.nms import nms, vote
from classic_rcnn.recipe.settings import Nms, resolved

_VOTE_TEMPERATURE = 0.2  # a box with a margin this much higher has e times the vote


def candidates(boxes: np.ndarray, margins: np.ndarray, settings: Nms) -> tuple[Detections, np.ndarray]:
    """Each class's best boxes, with margins for scores; and the row that each came from."""
    best = np.argsort(-margins, axis=0, kind="stable")[: resolved(settings.max_candidates)]
    floor = -np.inf if settings.min_margin == "none" else resolved(settings.min_margin)
    labels, ranks = np.nonzero(floor < np.take_along_axis(margins, best, axis=0).T)
    rows = best[ranks, labels]
    return Detections(boxes[rows], margins[rows, labels].astype(np.float64), labels), rows


def most_promising(boxes: np.ndarray, margins: np.ndarray, settings: Nms) -> tuple[Detections, np.ndarray]:
    """As :func:`candidates`, but each box stands once, for its best class."""
    rows = np.argsort(-margins.max(axis=1), kind="stable")[: resolved(settings.max_candidates)]
    return Detections(boxes[rows], margins[rows].max(axis=1).astype(np.float64), margins[rows].argmax(axis=1)), rows


def regress(found: Detections, rows: np.ndarray, features: Rows, heads: Heads, size: tuple[int, int]) -> Detections:
    """Move each box by its class's regressor, and clip it to the image. Scores stay as they are."""
    offsets = np.zeros_like(found.boxes)
    for label in np.unique(found.labels) if len(heads.regressors.bias) else ():
        own = found.labels == label
        offsets[own] = heads.offsets(label, features[rows[own]])
    return Detections(clip(decode(found.boxes, offsets), *size), found.scores, found.labels)


def suppress(parts: Sequence[Detections], settings: Nms) -> Detections:
    """NMS within each class, over the candidates of all the views of an image."""
    found = Detections.concatenate(parts)
    found = found.select(area(found.boxes) > 0)  # clipping leaves nothing of a box that moved out of the image
    survivors = []
    for label in np.unique(found.labels):
        own = found.select(found.labels == label)
        kept = own.select(nms(own.boxes, own.scores, resolved(settings.iou)))
        if (vote_iou := resolved(settings.vote_iou)) < 1:
            weights = np.exp(np.maximum((own.scores - own.scores.max()) / _VOTE_TEMPERATURE, -100))
            kept = Detections(vote(kept.boxes, own.boxes, weights, vote_iou), kept.scores, kept.labels)
        survivors.append(kept)
    return Detections.concatenate(survivors)
