"""Turning SVM margins into scores from 0 to 1, and choosing the score from which a detection is shown."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import msgspec
import numpy as np
from scipy.special import expit, logit

from classic_rcnn.arrays import Arrays
from classic_rcnn.boxes import iou
from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.data.views import by_image
from classic_rcnn.detections import Detections
from classic_rcnn.evaluation.outcomes import IGNORED, TRUE
from classic_rcnn.evaluation.voc import match_image
from classic_rcnn.model.heads import OneAgainstRest
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.postprocess import SECOND_GUESS, Prediction
from classic_rcnn.model.rcnn import RCNN
from classic_rcnn.model.tiling import gather, in_batches
from classic_rcnn.progress import track
from classic_rcnn.training.folds import folds_of, share
from classic_rcnn.training.localising import of_fold
from classic_rcnn.training.state import Training

_SHARED_FREEDOM = 10  # the curve that all classes share is penalised a hundred times less than a class's own part
_LEAST_SLOPE = 0.1
_F1_TOLERANCE, _CLASS_F1_TOLERANCE = 0.05, 0.1  # the share of the best F1 that a truer count may cost
_SHARING = 0.02  # of the rarer class's objects


def calibrated(training: Training) -> Arrays:
    """Each class's curve from margin to score, and the model's threshold."""
    (images, objects), model = detect_in_folds(training), training.model
    by_class = model.replaced(nms=msgspec.structs.replace(model.nms, between_classes=1.0))
    result = fit_scores(*_judged(by_class, images), objects)
    if model.nms.between_classes < 1:  # second guesses are told by their scores, and change the counts in turn
        model.load_heads(result)
        result = fit_scores(*_judged(model, images), objects)
    return result


def _judged(model: RCNN, images: list[tuple[Sample, Prediction]]) -> tuple[Detections, np.ndarray]:
    """The survivors of NMS, with margins for scores, and whether each is true."""
    judged, outcomes = [], []
    for sample, candidates in images:
        scores = model.classifier.scores(candidates.margins, candidates.labels)
        found = model.suppress(replace(candidates, scores=scores))[0].with_margins()
        outcome = match_image(sample, found)
        judged.append(found.select(outcome != IGNORED))
        outcomes.append(outcome[outcome != IGNORED] == TRUE)
    return Detections.concatenate(judged), np.concatenate(outcomes)


def detect_in_folds(training: Training) -> tuple[list[tuple[Sample, Prediction]], np.ndarray]:
    """Detect in training images, each with the SVMs, and any localiser, that left it out.

    Returns each of those images with its candidates, and how many objects each class has there.
    An object does not count if its class has no others outside its fold, since it could not have been found.
    """
    views, (fold_of_view, folds), classes = training.views, folds_of(training), len(training.data.classes)
    left_out = np.unique([view.number for view, fold in zip(views, fold_of_view, strict=True) if fold < folds])
    chosen = left_out[training.sample(len(left_out), max(round(share(training) * len(training.data)), 1))]
    numbers = np.flatnonzero(np.isin([view.number for view in views], chosen))
    candidates: dict[int, Prediction] = {}
    is_known = np.zeros((len(training.data), classes), bool)
    for fold in range(folds):
        own = numbers[fold_of_view[numbers] == fold].tolist()
        candidates.update(zip(own, _candidates(training, fold, own), strict=True))
        learned = [label for number in np.flatnonzero(fold_of_view != fold) for label in views[number].truth.labels]
        is_known[[views[number].number for number in own]] |= np.isin(np.arange(classes), learned)

    images, objects = [], np.zeros(classes, int)
    for pairs in by_image([views[number] for number in numbers], (candidates[number] for number in numbers.tolist())):
        sample, number = pairs[0][0].sample, pairs[0][0].number
        images.append((sample, gather([view.view for view, _ in pairs], [found for _, found in pairs])))
        objects += np.bincount(sample.labels[~sample.difficult], minlength=classes) * is_known[number]
    return images, objects


def _candidates(training: Training, fold: int, numbers: list[int]) -> list[Prediction]:
    final = training.model.classifier
    assert isinstance(final, OneAgainstRest)
    model = training.model.replaced(classifier=type(final)(len(training.data.classes), f"fold{fold}"))

    def detect(images: Sequence[InputImage]) -> list[Prediction]:
        return model(images, suppress=False).by_image(len(images))

    images = (InputImage.of_view(training.views[n]) for n in track(numbers, len(numbers), "calibration"))
    tuned = training.results.get("localiser", {})
    try:
        model.load_heads(training.results["svms"] | of_fold(tuned, fold))
        return list(chain.from_iterable(in_batches(detect, images, model.prepare, training.device, training.jobs)))
    finally:
        model.load_heads(tuned)  # the final model shares its localiser with this one


def shared_boxes(data: Dataset, least_iou: float) -> np.ndarray:
    """Bool ``(classes, classes)``: the pairs whose labelled boxes coincide too often for that to be an accident."""
    together = np.zeros((len(data.classes),) * 2)
    for sample in data:
        boxes, labels = sample.boxes[~sample.crowd][:2000], sample.labels[~sample.crowd][:2000]
        first, second = np.nonzero(iou(boxes, boxes) > least_iou)
        np.add.at(together, (labels[first], labels[second]), 1)
    counts = np.bincount(np.concatenate([sample.labels for sample in data]), minlength=len(together))
    return (together > _SHARING * np.minimum.outer(counts, counts)) | np.eye(len(together), dtype=bool)


def fit_scores(found: Detections, true: np.ndarray, objects: np.ndarray) -> Arrays:
    """Each class's curve from margin to score, and the model's one threshold.

    A class that this threshold would count wrongly, or miss altogether, has its curve moved to mend that.
    """
    curves = fit_calibration(found.scores, found.labels, true, len(objects))
    odds = curves[found.labels, 0] * found.scores + curves[found.labels, 1]
    threshold = choose_threshold(expit(odds), true, int(objects.sum()))
    for label, count in enumerate(objects.tolist()):
        curves[label, 1] += _shift(odds[found.labels == label], true[found.labels == label], count, logit(threshold))
    curves[:, 1] = np.minimum(curves[:, 1], logit(threshold) + curves[:, 0] * SECOND_GUESS - 0.1)  # none may pass
    return {"calibration": curves, "min_score": np.array(threshold)}


def _shift(odds: np.ndarray, true: np.ndarray, objects: int, threshold: float) -> float:
    """The least change to one class's log odds that lets about the right number of its detections pass."""
    order = np.argsort(-odds, kind="stable")
    leading = true[order[: 2 * objects + 1]]
    if not leading.any():  # the class is not recognised, and no threshold will mend that
        return 0.0
    wanted, leeway = _best_count(leading, objects, _CLASS_F1_TOLERANCE), int(math.sqrt(objects) / 3)
    ranked = np.append(odds[order], odds.min() - 2)

    def between(count: int, share: float) -> float:
        """That share of the way from the last of so many detections to the next."""
        return float(np.interp(count - 1 + share, np.arange(len(ranked)), ranked))

    return threshold - float(np.clip(threshold, between(wanted + leeway, 0.75), between(wanted - leeway, 0.4)))


def fit_calibration(margins: np.ndarray, labels: np.ndarray, true: np.ndarray, classes: int) -> np.ndarray:
    """Platt scaling on detections that the SVMs did not train on: ``(classes, 2)`` slopes and intercepts.

    Each class's curve is drawn towards a shared one, which it follows where it has few detections of its own.
    """
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression

    own = sparse.csr_array((np.ones(len(labels)), (np.arange(len(labels)), labels)), (len(labels), classes))
    # Two made-up detections, on the SVMs' margins, keep the fit defined when the real ones are all true or false.
    own = sparse.vstack([own, sparse.csr_array((2, classes))])
    margins, true = np.append(margins, [1, -1])[:, None], np.append(true, [True, False])
    design = sparse.hstack([sparse.csr_array(_SHARED_FREEDOM * margins), own * margins, own], format="csr")
    model = LogisticRegression(solver="newton-cholesky").fit(design, true)
    shared, slopes, intercepts = np.split(model.coef_[0], [1, 1 + classes])
    slopes = np.maximum(_SHARED_FREEDOM * shared + slopes, _LEAST_SLOPE)
    return np.column_stack([slopes, model.intercept_ + intercepts])


def choose_threshold(scores: np.ndarray, true: np.ndarray, objects: int) -> float:
    """Of the thresholds with nearly the best F1, the one that keeps as many detections as there are objects."""
    if not true.any():
        return 0.5
    order = np.argsort(-scores, kind="stable")
    last = _best_count(true[order], objects, _F1_TOLERANCE) - 1
    ranked = np.append(scores[order], 0)
    return float(np.clip(np.round((ranked[last] + ranked[last + 1]) / 2, 2), 0.05, 0.95))


def _best_count(true: np.ndarray, objects: int, tolerance: float) -> int:
    """How many of these ranked detections to keep: the number nearest to ``objects`` that has nearly the best F1."""
    kept = np.arange(1, len(true) + 1)
    f1 = 2 * np.cumsum(true) / (kept + objects)
    return int(kept[np.where(f1 >= f1.max() * (1 - tolerance), np.abs(kept - objects), np.inf).argmin()])
