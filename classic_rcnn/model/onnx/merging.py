"""Merging what an ONNX graph has found in the views of one image. This needs no torch.

The graph has done NMS within each view. Neighbouring views find the same objects, so it is done again across them.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from classic_rcnn.boxes import iou, sizes
from classic_rcnn.data.tiles import View
from classic_rcnn.detections import Detections
from classic_rcnn.model.onnx.file import Metadata
from classic_rcnn.recipe.settings import Nms, resolved

_PAIRS_AT_ONCE = 2**22


def merged(views: Sequence[View], parts: Sequence[Detections], nms: Nms, metadata: Metadata) -> Detections:
    """The detections of the whole image, best first."""
    own = (part.select(view.answers_for(part.boxes)) for view, part in zip(views, parts, strict=True))
    found = Detections.concatenate(replace(p, boxes=p.boxes + v.origin) for v, p in zip(views, own, strict=True))
    found = _survivors(_best_first(found), resolved(nms.iou))
    if nms.between_classes < 1:
        found = _best_first(_one_class_an_object(found, nms.between_classes, metadata))
    return found


def _best_first(found: Detections) -> Detections:
    return found.select(np.argsort(-found.scores, kind="stable"))


def _survivors(found: Detections, most_iou: float) -> Detections:
    """NMS within each class. OpenCV is given ranks, since it would drop a score of 0."""
    survives = np.zeros(len(found), bool)
    for label in np.unique(found.labels):
        rows = np.flatnonzero(found.labels == label)
        rectangles = np.hstack([found.boxes[rows, :2], sizes(found.boxes[rows])])
        survives[rows[cv2.dnn.NMSBoxes(rectangles.tolist(), range(len(rows), 0, -1), 0, most_iou)]] = True
    return found.select(survives)


def _one_class_an_object(found: Detections, least_iou: float, metadata: Metadata) -> Detections:
    """Where two views disagree on an object's class, the worse box is scored as the graph scores a second guess."""
    classes, ceilings = range(len(metadata.classes)), np.array(metadata.second_guess_scores)[found.labels]
    sharing = np.array([np.isin(classes, others) for others in metadata.sharing])
    contenders, scores = np.flatnonzero(found.scores > ceilings), found.scores.copy()
    every = found.select(contenders)
    for rows in np.array_split(contenders, len(contenders) ** 2 // _PAIRS_AT_ONCE + 1):
        some = found.select(rows)
        rivals = (some.scores[:, None] < every.scores) & ~sharing[some.labels][:, every.labels]
        beaten = rows[(rivals & (iou(some.boxes, every.boxes) > least_iou)).any(axis=1)]
        scores[beaten] = ceilings[beaten]
    return replace(found, scores=scores)
