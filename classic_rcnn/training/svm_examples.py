"""The boxes that the SVMs learn from (paper, section 2.3). A target is +1, -1, or 0 for a box that a class skips."""

import math
from collections.abc import Iterator

import numpy as np

from classic_rcnn.model.warped_features import job_on_images
from classic_rcnn.progress import track
from classic_rcnn.training.matching import svm_negatives, svm_positives
from classic_rcnn.training.state import Choice, Examples, Training

_PLENTY = 5000  # positives for one class
_FIRST_NEGATIVES, _FIRST_VIEWS = 2000, 200


def positives(training: Training) -> tuple[Iterator[Examples], int]:
    """Every object, with any proposals that the recipe takes for positives too; and how many there are at most."""
    settings, views, classes = training.recipe.svm, training.views, len(training.data.classes)
    objects = np.bincount(np.concatenate([view.truth.labels for view in views]), minlength=classes)
    # An object brings fewer proposals with it where its class has plenty, or where memory is short.
    affordable = int(settings.memory_gb * 1e9 / (4 * training.model.features.width * objects.sum())) - 1
    per_object = max(min(settings.per_object, affordable), 0) if settings.positive_iou < 1 else 0
    most = np.clip(_PLENTY // np.maximum(objects, 1), 1, None).clip(0, per_object)

    def choose(number: int, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        truth = views[number].truth
        count = len(truth.boxes)
        near, owners = svm_positives(boxes[count:], truth, settings.positive_iou, most[truth.labels])
        labels = np.append(truth.labels, truth.labels[owners])
        return np.append(np.arange(count), count + near), (labels[:, None] == np.arange(classes)).astype(np.int8)

    return training.examples(choose, track(range(len(views)), len(views), "positives")), int(objects @ (1 + most))


def random_negatives(training: Training) -> Iterator[Examples]:
    """A few from each of many images, for the first fit."""
    numbers = training.sample(len(training.views), _FIRST_VIEWS).tolist()
    count = min(math.ceil(_FIRST_NEGATIVES / len(numbers)), training.recipe.svm.per_image or _FIRST_NEGATIVES)
    return training.examples(_negatives(training, count), numbers)


def negatives(training: Training) -> Iterator[Examples]:
    """All of them. The images come in a random order, in case the data set is sorted by class or by scene."""
    order = np.random.default_rng([training.recipe.seed, 2]).permutation(len(training.views)).tolist()
    with job_on_images(len(order), training.recipe):
        yield from training.examples(_negatives(training), track(order, len(order), "mining"))


def _negatives(training: Training, most: int | None = None) -> Choice:
    def choose(number: int, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        truth, threshold = training.views[number].truth, training.recipe.svm.negative_iou
        negative = svm_negatives(boxes, truth, len(training.data.classes), threshold)
        rows = np.flatnonzero(negative.any(axis=1))
        rows = rows if most is None else rows[training.sample(len(rows), most, number)]
        return rows, -negative[rows].astype(np.int8)

    return choose
