"""The pictures of a run's report: its worst mistakes close up, and some whole images. Their words are left to HTML."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

import numpy as np
from PIL import Image

from classic_rcnn.boxes import area
from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.detections import Detections, MinScore, thresholds
from classic_rcnn.evaluation.mistakes import FALSE_POSITIVES, Cause, Mistakes, any_class_overlaps
from classic_rcnn.report.drawing import Colour, class_tag, draw_boxes, draw_detections, draw_labels

DETECTION: Colour = (255, 70, 20)
TRUTH: Colour = (0, 225, 255)

_CLOSE_UPS, _EXAMPLES = 10, 6
_SIDE, _EXAMPLE_SIDE = 260, 640  # of the pictures, in pixels
_CONTEXT, _LEAST_WINDOW = 1.5, 64  # a close-up shows this many times the boxes' extent, and so many pixels at least
_PAPER = (243, 245, 249)


@dataclass(frozen=True, eq=False)
class CloseUp:
    """One mistake. What it lacks, the detection or the object, is None."""

    picture: np.ndarray
    cause: Cause
    image_name: str
    detected: str | None  #: the detection's class
    score: float | None
    truth: str | None  #: the object's class
    overlap: float | None  #: IoU; with a crowd, the share of the detection that lies inside
    crowd: bool
    difficult: bool


@dataclass(frozen=True, eq=False)
class Example:
    """A whole image twice: with its detections, and with its labels."""

    picture: np.ndarray
    truth: np.ndarray
    image_name: str
    legend: dict[int, str]  #: the name of each class that is drawn, after its number if the tags give that


def worst_mistakes(
    data: Dataset, found: Sequence[Detections], mistakes: Mistakes, causes: Sequence[Cause]
) -> list[CloseUp]:
    """The worst few, shared evenly among the causes that occur, and grouped by cause.

    The worst false positives are the most confident, and the worst misses the largest in their image.
    """
    ranked = [_ranked(data, found, mistakes, cause) for cause in causes]
    in_turn = [row for row in chain.from_iterable(zip_longest(*ranked)) if row is not None]
    rows = sorted(in_turn[:_CLOSE_UPS], key=lambda row: mistakes.causes[row])
    return [_close_up(data, found, mistakes, row) for row in rows]


def examples(data: Dataset, found: Sequence[Detections], min_score: MinScore) -> list[Example]:
    """Images spread evenly through the data set."""
    least, shown = thresholds(data.classes, min_score), []
    for index in np.linspace(0, len(data) - 1, min(len(data), _EXAMPLES)).astype(int):
        sample, kept = data[index], replace(found[index], classes=data.classes).above(least)
        zoom = _EXAMPLE_SIDE / max(sample.width, sample.height)
        pixels = np.asarray(_resized(sample, (0, 0, sample.width, sample.height), zoom))
        picture = draw_detections(pixels, replace(kept, boxes=kept.boxes * zoom), data.classes)
        legend = {}
        for label in np.union1d(kept.labels, sample.labels).tolist():
            tag, name = class_tag(label, data.classes), data.classes[label]
            legend[label] = name if tag == name else f"{tag} {name}"
        shown.append(Example(picture, draw_labels(pixels, sample, data.classes), sample.name, legend))
    return shown


def _ranked(data: Dataset, found: Sequence[Detections], mistakes: Mistakes, cause: Cause) -> list[int]:
    """The rows of one cause, worst first, with one from an image at most."""
    rows, worst = np.flatnonzero(mistakes.causes == cause), []
    rows = rows[np.argsort(mistakes.images[rows], kind="stable")]
    images, starts = np.unique(mistakes.images[rows], return_index=True)
    for image, own in zip(images, np.split(rows, starts)[1:], strict=True):
        sample = data[image]
        if cause in FALSE_POSITIVES:
            badness = found[image].scores[mistakes.detections[own]]
        else:
            badness = area(sample.boxes[mistakes.objects[own]]) / (sample.width * sample.height)
        worst.append((-badness.max(), int(own[badness.argmax()])))
    return [row for _, row in sorted(worst)[:_CLOSE_UPS]]


def _close_up(data: Dataset, found: Sequence[Detections], mistakes: Mistakes, row: int) -> CloseUp:
    sample, own = data[mistakes.images[row]], found[mistakes.images[row]]
    detection, target = int(mistakes.detections[row]), int(mistakes.objects[row])
    has_detection, has_object = detection >= 0, target >= 0
    detected, truth = own.boxes[[detection] * has_detection], sample.boxes[[target] * has_object]
    return CloseUp(
        picture=_draw_close(sample, detected, truth),
        cause=Cause(mistakes.causes[row]),
        image_name=sample.name,
        detected=data.classes[own.labels[detection]] if has_detection else None,
        score=float(own.scores[detection]) if has_detection else None,
        truth=data.classes[sample.labels[target]] if has_object else None,
        overlap=float(any_class_overlaps(sample, detected)[0, target]) if has_detection and has_object else None,
        crowd=has_object and bool(sample.crowd[target]),
        difficult=has_object and bool(sample.difficult[target]),
    )


def _draw_close(sample: Sample, detected: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """A square picture of the boxes and their surroundings."""
    corners, size = np.vstack([detected, truth]).reshape(-1, 2), np.array([sample.width, sample.height])
    low, high = corners.min(axis=0), corners.max(axis=0)
    extent = np.minimum(max(_CONTEXT * (high - low).max(), _LEAST_WINDOW), size).astype(int)
    start = np.clip((low + high - extent) / 2, 0, size - extent).astype(int)
    zoom = _SIDE / extent.max()
    crop = _resized(sample, (*start.tolist(), *(start + extent).tolist()), zoom)

    square, margin = Image.new("RGB", (_SIDE, _SIDE), _PAPER), (_SIDE - np.array(crop.size)) // 2
    square.paste(crop, tuple(margin.tolist()))
    picture = np.asarray(square)
    # The object's line is the wider, so that it shows under a detection that fits it exactly.
    # Lines are drawn from the inside out, so that each covers the rim of the one before.
    for boxes, colour, widths in ((truth, TRUTH, (0, 2, 3)), (detected, DETECTION, (-1, 0))):
        placed = (boxes - np.tile(start, 2)) * zoom + np.tile(margin, 2)
        for width in widths:
            picture = draw_boxes(picture, placed + width * np.array([-1, -1, 1, 1]), colour)
    return picture


def _resized(sample: Sample, window: tuple[int, int, int, int], zoom: float) -> Image.Image:
    x1, y1, x2, y2 = window
    size = max(round((x2 - x1) * zoom), 1), max(round((y2 - y1) * zoom), 1)
    return Image.fromarray(sample.image()[y1:y2, x1:x2]).resize(size, Image.Resampling.BICUBIC, reducing_gap=2)
