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
    images = sorted(zip(dataset, detections, strict=True), key=lambda p: (isinstance(p[0].id, str), p[0].id))
    samples = [sample for sample, _ in images]
    kept, image_places = zip(*(_best_of_each_class(found) for _, found in images), strict=True)
    scores = np.concatenate([found.scores for found in kept])
    labels = np.concatenate([found.labels for found in kept])
    places = np.concatenate(image_places)

    difficult = np.concatenate([sample.difficult for sample in samples])
    to_find = _in_bands(np.concatenate([sample.areas for sample in samples])) & ~difficult[:, None]
    objects = np.zeros((len(dataset.classes), len(_BANDS)), np.int64)
    np.add.at(objects, np.concatenate([sample.labels for sample in samples]), to_find)
    outcomes = _match(samples, kept, places, to_find, difficult)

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
    """Which areas lie in each size band, ``(N, bands)``. An area on a border lies in both."""
    return np.column_stack([(low <= areas) & (areas <= high) for low, high in _BANDS.values()])


def _best_of_each_class(found: Detections) -> tuple[Detections, np.ndarray]:
    """The detections that COCO looks at, by class and best first, with each one's place in its class."""
    order = np.lexsort((-found.scores, found.labels))
    labels = found.labels[order]
    places = np.arange(len(labels)) - np.searchsorted(labels, labels)
    kept = places < MAX_DETECTIONS
    return found.select(order[kept]), places[kept]


def _close_pairs(samples: Sequence[Sample], kept: Sequence[Detections]) -> list[np.ndarray]:
    """The detection, the object and their overlap, for each pair that may match; numbered over all images."""
    pairs = []
    first_detection = first_object = 0
    for sample, found in zip(samples, kept, strict=True):
        overlap = overlaps(sample, found)
        rows, columns = np.nonzero(overlap >= _IOU_THRESHOLDS[0])
        pairs.append((first_detection + rows, first_object + columns, overlap[rows, columns]))
        first_detection += len(found)
        first_object += len(sample.boxes)
    return [np.concatenate(column) for column in zip(*pairs, strict=True)]


def _match(
    samples: Sequence[Sample],
    kept: Sequence[Detections],
    places: np.ndarray,
    to_find: np.ndarray,
    difficult: np.ndarray,
) -> np.ndarray:
    """The outcomes of all images' detections, ``(detections, bands, thresholds)``.

    Unlike in VOC, a detection takes the best object that is still free, and prefers one that counts
    (``to_find``, a mask ``(objects, bands)``) to one that is ignored. Detections compete only within an
    image and class, so all those in first place choose at once, then all those in second place, and so on.
    """
    in_band = _in_bands(np.concatenate([area(found.boxes) for found in kept]))
    outcomes = np.where(in_band, np.int8(FALSE), np.int8(IGNORED))[:, :, None].repeat(len(_IOU_THRESHOLDS), 2)
    taken = np.zeros((*to_find.shape, len(_IOU_THRESHOLDS)), bool)

    detection, target, overlap = _close_pairs(samples, kept)
    # Each detection's objects, from the least overlap to the most. Of equal ones, the last wins.
    order = np.lexsort((target, overlap, detection))
    turns = places[detection[order]]
    for turn in np.unique(turns):
        pairs = order[turns == turn]
        rows, targets = detection[pairs], target[pairs]
        free = (overlap[pairs, None, None] >= _IOU_THRESHOLDS) & ~taken[targets]
        appeal = np.arange(1, len(pairs) + 1)[:, None] + len(pairs) * to_find[targets]
        bids = free * appeal[:, :, None].astype(np.int32)
        _, starts, owner = np.unique(rows, return_index=True, return_inverse=True)
        won, band, threshold = np.nonzero(free & (bids == np.maximum.reduceat(bids, starts)[owner]))
        chosen = targets[won]
        outcomes[rows[won], band, threshold] = np.where(to_find[chosen, band], TRUE, IGNORED)
        taken[chosen, band, threshold] = ~difficult[chosen]  # those absorb any number of detections
    return outcomes


def _average_precision(outcomes: np.ndarray, objects: int) -> float:
    """The 101-point AP of ranked outcomes. Only the true positives can touch the curve's envelope."""
    seen = np.flatnonzero(outcomes[outcomes != IGNORED] == TRUE) + 1
    hits = np.arange(1, len(seen) + 1)
    return sampled_ap(hits / objects, hits / seen, _RECALL_LEVELS)
