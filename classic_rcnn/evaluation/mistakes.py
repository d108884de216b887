"""Why each false positive is false, and why each miss was missed, at the score thresholds and by the VOC rules.

The false positives' four causes are much like those of Hoiem et al., "Diagnosing Error in Object Detectors" (2012).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from classic_rcnn.boxes import centres, iou
from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.detections import Detections, MinScore, thresholds
from classic_rcnn.evaluation.outcomes import FALSE, TRUE, overlaps
from classic_rcnn.evaluation.voc import match_image

_ON, _NEAR = 0.5, 0.1  # the overlaps from which a box is on an object, and near one


class Cause(IntEnum):
    LOCALISATION = 0
    DUPLICATE = 1
    OTHER_CLASS = 2
    BACKGROUND = 3
    NEVER_PROPOSED = 4
    LOW_SCORE = 5
    BADLY_PLACED = 6
    NEIGHBOUR = 7
    NO_BOX_LEFT = 8


FALSE_POSITIVES = (Cause.LOCALISATION, Cause.DUPLICATE, Cause.OTHER_CLASS, Cause.BACKGROUND)
MISSES = (Cause.NEVER_PROPOSED, Cause.LOW_SCORE, Cause.BADLY_PLACED, Cause.NEIGHBOUR, Cause.NO_BOX_LEFT)


@dataclass(frozen=True, eq=False)
class Mistakes:
    """A row for each false positive and each miss. Every column is ``(N,)``."""

    images: np.ndarray  #: indices into the data set
    causes: np.ndarray
    detections: np.ndarray  #: the false detection, or the one that explains a miss, within its image; or -1
    objects: np.ndarray  #: the missed object, or the one that explains a false detection, within its image; or -1

    @classmethod
    def concatenate(cls, parts: Iterable["Mistakes"]) -> "Mistakes":
        columns = zip(*((part.images, part.causes, part.detections, part.objects) for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.causes)

    def select(self, rows: np.ndarray) -> "Mistakes":
        """The mistakes picked by a mask or an index array."""
        return Mistakes(self.images[rows], self.causes[rows], self.detections[rows], self.objects[rows])

    def of(self, *causes: Cause) -> "Mistakes":
        return self.select(np.isin(self.causes, causes))


def find_mistakes(
    dataset: Dataset,
    detections: Sequence[Detections],
    proposals: Sequence[np.ndarray],
    *,
    min_score: MinScore,
    nms_iou: float,
) -> Mistakes:
    """One row for each of the ``FP`` and ``FN`` that ``compute_metrics`` counts at ``min_score``.

    ``detections`` must go down to the lowest score: those under the threshold tell why an object was missed.
    """
    parts, least = [], thresholds(dataset.classes, min_score)
    for image, (sample, found, boxes) in enumerate(zip(dataset, detections, proposals, strict=True)):
        outcomes = match_image(sample, found)
        confident = np.flatnonzero(found.scores >= least[found.labels])
        parts.append(_false_positives(image, sample, found, confident[outcomes[confident] == FALSE]))
        parts.append(_misses(image, sample, found, outcomes, confident, boxes, nms_iou))
    return Mistakes.concatenate(parts)


def any_class_overlaps(sample: Sample, boxes: np.ndarray) -> np.ndarray:
    """As ``outcomes.overlaps``, with no regard to classes."""
    unlabelled = Detections(boxes, np.zeros(len(boxes)), np.zeros(len(boxes), np.int64))
    return overlaps(replace(sample, labels=np.zeros_like(sample.labels)), unlabelled)


def _false_positives(image: int, sample: Sample, found: Detections, rows: np.ndarray) -> Mistakes:
    """Difficult objects and crowds explain a false detection as any object does: they are not background."""
    overlap, same = any_class_overlaps(sample, found.boxes[rows]), found.labels[rows, None] == sample.labels
    own, other = np.where(same, overlap, -1), np.where(same, -1, overlap)
    rules = [  # the first that holds
        (Cause.DUPLICATE, _closest(own, own >= _ON)),
        (Cause.OTHER_CLASS, _closest(other, (other >= _ON) & ~sample.crowd)),
        (Cause.LOCALISATION, _closest(own, own >= _NEAR)),
        (Cause.OTHER_CLASS, _closest(other, other >= _NEAR)),
    ]
    holds = [objects >= 0 for _, objects in rules]
    causes = np.select(holds, [cause for cause, _ in rules], Cause.BACKGROUND)
    return Mistakes(np.full(len(rows), image), causes, rows, np.select(holds, [objects for _, objects in rules], -1))


def _misses(
    image: int,
    sample: Sample,
    found: Detections,
    outcomes: np.ndarray,
    confident: np.ndarray,
    proposals: np.ndarray,
    nms_iou: float,
) -> Mistakes:
    true = np.flatnonzero(outcomes == TRUE)
    reached = overlaps(sample, found.select(true))
    matched_by = np.full(len(sample.boxes), -1)
    matched_by[_closest(reached, (reached >= 0) & ~sample.crowd)] = true
    missed = np.flatnonzero(~sample.difficult & ~np.isin(matched_by, confident))

    reached = overlaps(sample, found.select(confident))
    aimed_at = _closest(reached, (reached >= _NEAR) & (outcomes[confident, None] == FALSE))
    overlap = reached.T[missed]
    rows = np.append(confident, -1)  # so that -1, for no detection, stays -1
    misplaced = rows[_closest(overlap, aimed_at == missed[:, None])]
    # NMS would remove a box that fitted the object exactly, unless it scored higher than this detection.
    suppressor = rows[_closest(overlap, overlap > nms_iou)]

    rules = [  # the first that holds. Regression can bring a box onto an object that no proposal was on.
        (Cause.LOW_SCORE, matched_by[missed] >= 0, matched_by[missed]),
        (Cause.NEVER_PROPOSED, ~_proposed(sample.boxes[missed], proposals), misplaced),
        (Cause.BADLY_PLACED, misplaced >= 0, misplaced),
        (Cause.NEIGHBOUR, suppressor >= 0, suppressor),
    ]
    holds = [condition for _, condition, _ in rules]
    causes = np.select(holds, [cause for cause, _, _ in rules], Cause.NO_BOX_LEFT)
    return Mistakes(np.full(len(missed), image), causes, np.select(holds, [rule[2] for rule in rules], -1), missed)


def _closest(overlap: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """For each row, the allowed column of most overlap (the first of equals); -1 where none is allowed."""
    none = np.full((len(overlap), 1), -np.inf)
    return np.hstack([none, np.where(allowed, overlap, -np.inf)]).argmax(axis=1) - 1


def _proposed(objects: np.ndarray, proposals: np.ndarray) -> np.ndarray:
    """Whether some proposal is on each object. One that is has its centre inside, which rules most out cheaply."""
    if len(objects) == 0:
        return np.zeros(0, bool)
    x, y = centres(proposals.astype(np.float64)).T.copy()
    proposed = []
    for box in objects:
        inside = (x >= box[0]) & (x <= box[2]) & (y >= box[1]) & (y <= box[3])
        proposed.append((iou(box[None], proposals[inside]) >= _ON).any())
    return np.array(proposed)
