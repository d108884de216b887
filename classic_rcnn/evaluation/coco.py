"""COCO's twelve figures by the rules of pycocotools, matching all size bands and IoU thresholds at once."""

from collections.abc import Sequence

import numpy as np

from classic_rcnn.boxes import area
from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.detections import Detections
from classic_rcnn.evaluation.outcomes import FALSE, IGNORED, TRUE, best_first, overlaps, sampled_ap

MAX_DETECTIONS = 100  # for each image and class
_LIMITS = (1, 10, MAX_DETECTIONS)
_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALL_LEVELS = np.linspace(0, 1, 101)
_BANDS = {"all": (0, np.inf), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}


def coco_metrics(dataset: Dataset, detections: Sequence[Detections]) -> dict[str, float | None]:
    """AP and AR under COCO's names. A figure is None where its size band holds no objects."""
    ap, recall = _score_classes(dataset, detections)
    sizes = list(enumerate(_BANDS))[1:]
    figures = {
        "AP": ap[:, 0],
        "AP50": ap[:, 0, 0],
        "AP75": ap[:, 0, 5],
        **{f"AP{size}": ap[:, band] for band, size in sizes},
        **{f"AR{limit}": recall[:, 0, :, column] for column, limit in enumerate(_LIMITS)},
        **{f"AR{size}": recall[:, band, :, -1] for band, size in sizes},
    }
    return {name: None if np.isnan(x).all() else float(np.nanmean(x)) for name, x in figures.items()}


def _score_classes(dataset: Dataset, detections: Sequence[Detections]) -> tuple[np.ndarray, np.ndarray]:
    """AP ``(classes, bands, thresholds)`` and recall ``(..., limits)``; NaN with nothing to find."""
    # pycocotools breaks ties between images by their ids.
    pairs = sorted(zip(dataset, detections, strict=True), key=lambda p: (isinstance(p[0].id, str), p[0].id))
    objects = np.zeros((len(dataset.classes), len(_BANDS)), np.int64)
    per_image = []
    for sample, found in pairs:
        kept, places = _best_of_each_class(found)
        to_find = _in_bands(sample.areas) & ~sample.difficult
        np.add.at(objects, sample.labels, to_find.T)
        per_image.append((kept.scores, kept.labels, places, _match_image(sample, kept, to_find)))
    scores, labels, places, outcomes = (np.concatenate(column) for column in zip(*per_image, strict=True))

    ap = np.full((*objects.shape, len(_IOU_THRESHOLDS)), np.nan)
    recall = np.full((*ap.shape, len(_LIMITS)), np.nan)
    for label in np.flatnonzero(objects.any(axis=1)):
        rows = np.flatnonzero(labels == label)
        rows = rows[best_first(scores[rows])]
        ranked = outcomes[rows].transpose(1, 2, 0).copy()  # (bands, thresholds, detections)
        for band in np.flatnonzero(objects[label]):
            count = objects[label, band]
            ap[label, band] = [_average_precision(row, count) for row in ranked[band]]
            for column, limit in enumerate(_LIMITS):
                hits = (ranked[band] == TRUE) & (places[rows] < limit)
                recall[label, band, :, column] = np.count_nonzero(hits, axis=1) / count
    return ap, recall


def _in_bands(areas: np.ndarray) -> np.ndarray:
    """Which areas lie in each size band, ``(bands, N)``. An area on a border lies in both."""
    return np.array([(low <= areas) & (areas <= high) for low, high in _BANDS.values()])


def _best_of_each_class(found: Detections) -> tuple[Detections, np.ndarray]:
    """The detections that COCO looks at, by class and best first, with each one's place in its class."""
    order = np.lexsort((-found.scores, found.labels))
    labels = found.labels[order]
    places = np.arange(len(labels)) - np.searchsorted(labels, labels)
    kept = places < MAX_DETECTIONS
    return found.select(order[kept]), places[kept]


def _match_image(sample: Sample, found: Detections, to_find: np.ndarray) -> np.ndarray:
    """Outcomes ``(detections, bands, thresholds)``, for detections that come best first within each class.

    Unlike in VOC, a detection takes the best object that is still free, and prefers one that counts
    (``to_find``, a mask ``(bands, objects)``) to one that is ignored.
    """
    unmatched = np.where(_in_bands(area(found.boxes)), FALSE, IGNORED).astype(np.int8)
    outcomes = np.repeat(unmatched.T[:, :, None], len(_IOU_THRESHOLDS), axis=2)
    overlap = overlaps(sample, found)
    reached = overlap >= _IOU_THRESHOLDS[0]
    taken = np.zeros((len(_BANDS), len(_IOU_THRESHOLDS), len(sample.boxes)), bool)

    for row in np.flatnonzero(reached.any(axis=1)):
        near = np.flatnonzero(reached[row])[::-1]  # reversed, as the last object wins a tie
        free = (overlap[row, near] >= _IOU_THRESHOLDS[:, None]) & ~taken[:, :, near]
        preferred = free & to_find[:, None, near]
        choices = np.where(preferred.any(axis=2, keepdims=True), preferred, free)
        bands, thresholds = np.nonzero(choices.any(axis=2))
        chosen = near[(choices[bands, thresholds] * overlap[row, near]).argmax(axis=1)]
        outcomes[row, bands, thresholds] = np.where(to_find[bands, chosen], TRUE, IGNORED)
        taken[bands, thresholds, chosen] = ~sample.difficult[chosen]  # those absorb any number
    return outcomes


def _average_precision(outcomes: np.ndarray, objects: int) -> float:
    """The 101-point AP of ranked outcomes. Only the true positives can touch the curve's envelope."""
    seen = np.flatnonzero(outcomes[outcomes != IGNORED] == TRUE) + 1
    hits = np.arange(1, len(seen) + 1)
    return sampled_ap(hits / objects, hits / seen, _RECALL_LEVELS)
