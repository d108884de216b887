"""Turning SVM margins into scores from 0 to 1, and choosing the score from which a detection is shown."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch

from classic_rcnn.arrays import Arrays
from classic_rcnn.data.near_copies import separable_groups
from classic_rcnn.data.views import by_image
from classic_rcnn.detections import Detections
from classic_rcnn.evaluation.outcomes import IGNORED, TRUE
from classic_rcnn.evaluation.voc import match_image
from classic_rcnn.model.heads import OneAgainstRest
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.parts import Classifier
from classic_rcnn.model.postprocess import Prediction
from classic_rcnn.model.tiling import gather, in_batches
from classic_rcnn.progress import track
from classic_rcnn.training.state import Training

FOLDS = 3
MOST_VIEWS, _MOST_OBJECTS = 400, 1200  # that calibration looks at, whichever comes first
_MOST_FOLD_SVMS = 64
_SHARED_FREEDOM = 10  # the curve that all classes share is penalised a hundred times less than a class's own part
_LEAST_SLOPE = 0.1
_F1_TOLERANCE = 0.02


def folds_of(training: Training) -> tuple[np.ndarray, int]:
    """Each view's fold, and how many of the folds are used.

    An image's tiles and its near-copies share a fold, unless all the objects are in one picture. Each fold costs a fit,
    and one is enough where it holds plenty of images, or where the classes are many.
    """
    views, samples = training.views, training.data.samples
    groups = separable_groups(samples)[0].tolist()
    labelled = {groups[view.number] for view in views if len(view.truth.boxes)}
    if len(labelled) < 2:
        return np.argsort(np.argsort([-len(view.truth.boxes) for view in views], kind="stable")) % FOLDS, FOLDS
    # The groups are dealt out in the order of their content, those with objects first.
    in_order = sorted(range(len(samples)), key=lambda n: (groups[n] not in labelled, samples[n].digest))
    turns = {group: turn for turn, group in enumerate(dict.fromkeys(groups[n] for n in in_order))}
    used = max(min(math.ceil(FOLDS * _share(training)), _MOST_FOLD_SVMS // len(training.data.classes)), 1)
    return np.array([turns[groups[view.number]] for view in views]) % FOLDS, used


def _share(training: Training) -> float:
    """Of the images, that calibration needs."""
    return min(
        MOST_VIEWS / len(training.views), _MOST_OBJECTS / sum(len(view.truth.boxes) for view in training.views), 1
    )


def detect_in_folds(training: Training) -> tuple[Detections, np.ndarray, int]:
    """Detect in training images, each with the SVMs that left it out.

    Returns the detections, with margins for scores; whether each is true; and how many objects there are.
    """
    views, (fold_of_view, folds) = training.views, folds_of(training)
    left_out = np.unique([view.number for view, fold in zip(views, fold_of_view, strict=True) if fold < folds])
    chosen = left_out[training.sample(len(left_out), max(round(_share(training) * len(training.data)), 1))]
    numbers = np.flatnonzero(np.isin([view.number for view in views], chosen))
    candidates: dict[int, Prediction] = {}
    for fold in range(folds):
        own = numbers[fold_of_view[numbers] == fold].tolist()
        candidates.update(zip(own, _candidates(training, fold, own), strict=True))

    judged, outcomes, objects = [], [], 0
    for pairs in by_image([views[number] for number in numbers], (candidates[number] for number in numbers.tolist())):
        kept, _ = training.model.suppress(gather([view.view for view, _ in pairs], [found for _, found in pairs]))
        sample, found = pairs[0][0].sample, kept.with_margins()
        outcome = match_image(sample, found)
        judged.append(found.select(outcome != IGNORED))
        outcomes.append(outcome[outcome != IGNORED] == TRUE)
        objects += int((~sample.difficult).sum())
    return Detections.concatenate(judged), np.concatenate(outcomes), objects


def _candidates(training: Training, fold: int, numbers: list[int]) -> list[Prediction]:
    model = training.model.replaced(classifier=OneAgainstRest(len(training.data.classes), f"fold{fold}"))
    model.classifier.load(training.results["svms"])

    def detect(images: Sequence[InputImage]) -> list[Prediction]:
        return model(images, suppress=False).by_image(len(images))

    images = (InputImage.of_view(training.views[n]) for n in track(numbers, len(numbers), "calibration"))
    return list(chain.from_iterable(in_batches(detect, images, model.prepare, training.device, training.jobs)))


def fit_scores(found: Detections, true: np.ndarray, objects: int, classes: int) -> Arrays:
    """Each class's curve from margin to score, and the model's threshold."""
    calibrated = Classifier(classes)
    calibrated.load(curves := {"calibration": fit_calibration(found.scores, found.labels, true, classes)})
    scores = calibrated.scores(torch.from_numpy(found.scores), torch.from_numpy(found.labels)).numpy()
    return curves | {"min_score": np.array(choose_threshold(scores, true, objects))}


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
    kept = np.arange(1, len(order) + 1)
    f1 = 2 * np.cumsum(true[order]) / (kept + objects)
    last = np.where(f1 >= f1.max() * (1 - _F1_TOLERANCE), np.abs(kept - objects), np.inf).argmin()
    ranked = np.append(scores[order], 0)
    return float(np.clip(np.round((ranked[last] + ranked[last + 1]) / 2, 2), 0.05, 0.95))
