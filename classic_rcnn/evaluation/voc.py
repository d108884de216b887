"""PASCAL VOC average precision, in two steps: match detections to objects, then integrate the curve."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.detections import Detections
from classic_rcnn.evaluation.outcomes import FALSE, IGNORED, TRUE, best_first, envelope, overlaps, sampled_ap


@dataclass(frozen=True, eq=False)
class Matches:
    """The detections of one class over a whole data set, best first, without the ignored ones."""

    scores: np.ndarray  #: float64 (N,)
    true: np.ndarray  #: bool (N,): a true positive, else a false one
    images: np.ndarray  #: int (N,): where each one's image stands in the data set
    objects: int  #: how many objects there were to find


@dataclass(frozen=True, eq=False)
class Curve:
    """Recall and precision after each detection of one class, with its score; best first."""

    recall: np.ndarray
    precision: np.ndarray
    scores: np.ndarray


def match_image(sample: Sample, found: Detections, iou_threshold: float = 0.5) -> np.ndarray:
    """The outcome of each detection in one image (``TRUE``, ``FALSE`` or ``IGNORED``), in the given order.

    A detection claims the object of its class that it overlaps most, and never falls back to the second best.
    """
    outcomes = np.full(len(found), FALSE, np.int8)
    if len(sample.boxes) == 0:
        return outcomes
    reached = overlaps(sample, found)
    reached[reached < iou_threshold] = -1
    on_object = np.where(sample.crowd, -1, reached)
    claimed = on_object.argmax(axis=1)

    claims = np.flatnonzero(on_object.max(axis=1) >= 0)
    claims = claims[best_first(found.scores[claims])]
    _, first_claims = np.unique(claimed[claims], return_index=True)

    # Each line overrules those before it.
    outcomes[(reached[:, sample.crowd] >= 0).any(axis=1)] = IGNORED
    outcomes[claims[first_claims]] = TRUE
    outcomes[claims[sample.difficult[claimed[claims]]]] = IGNORED
    return outcomes


def match(dataset: Dataset, detections: Sequence[Detections], iou_threshold: float = 0.5) -> dict[str, Matches]:
    """Match every image, and rank the detections of each class. Ties go in image order, then as given."""
    pairs = zip(dataset, detections, strict=True)
    outcomes = np.concatenate([match_image(sample, found, iou_threshold) for sample, found in pairs])
    scores = np.concatenate([found.scores for found in detections])
    labels = np.concatenate([found.labels for found in detections])
    images = np.repeat(np.arange(len(detections)), list(map(len, detections)))
    to_find = np.concatenate([sample.labels[~sample.difficult] for sample in dataset])

    counted = outcomes != IGNORED
    matches = {}
    for label, name in enumerate(dataset.classes):
        rows = np.flatnonzero(counted & (labels == label))
        rows = rows[best_first(scores[rows])]
        matches[name] = Matches(scores[rows], outcomes[rows] == TRUE, images[rows], int((to_find == label).sum()))
    return matches


def to_curves(matches: dict[str, Matches]) -> dict[str, Curve]:
    """The precision-recall curves. A class with no objects has no recall, and so no curve."""
    curves = {}
    for name, ranked in matches.items():
        if ranked.objects:
            hits = np.cumsum(ranked.true)
            curves[name] = Curve(hits / ranked.objects, hits / np.arange(1, len(hits) + 1), ranked.scores)
    return curves


def pr_curves(dataset: Dataset, detections: Sequence[Detections], iou_threshold: float = 0.5) -> dict[str, Curve]:
    """The precision-recall curve of each class that has objects to find."""
    return to_curves(match(dataset, detections, iou_threshold))


def eleven_point_ap(curve: Curve) -> float:
    """VOC 2007's AP, which the paper reports: the envelope's mean at recalls 0, 0.1, ..., 1."""
    # 3 / 10 is the very number that 3 hits among 10 objects give; 3 * 0.1 is a hair more.
    return sampled_ap(curve.recall, curve.precision, np.arange(11) / 10)


def all_point_ap(curve: Curve) -> float:
    """The AP of VOC 2010 to 2012: the area under the envelope."""
    return float((np.diff(curve.recall, prepend=0.0) * envelope(curve.precision)).sum())
