"""What follows from a choice of score threshold: the counts at each one, and which classes are confused."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.detections import Detections
from classic_rcnn.evaluation.mistakes import FALSE_POSITIVES, MISSES, Cause, Mistakes, any_class_overlaps
from classic_rcnn.evaluation.voc import Matches


@dataclass(frozen=True, eq=False)
class ThresholdCounts:
    """The detections that each of some thresholds would keep."""

    thresholds: np.ndarray
    found: np.ndarray  #: how many detections reach each threshold
    hits: np.ndarray  #: how many of those are true
    objects: int

    @classmethod
    def of(cls, classes: Iterable[Matches], at: Sequence[float] | np.ndarray) -> "ThresholdCounts":
        found, hits, objects = np.zeros(len(at), int), np.zeros(len(at), int), 0
        for ranked in classes:
            kept = np.searchsorted(-ranked.scores, -np.asarray(at), side="right")
            found, hits, objects = found + kept, hits + np.r_[0, ranked.true.cumsum()][kept], objects + ranked.objects
        return cls(np.asarray(at), found, hits, objects)

    @property
    def precision(self) -> np.ndarray:
        """NaN where nothing is kept."""
        return self.hits / np.where(self.found, self.found, np.nan)

    @property
    def recall(self) -> np.ndarray:
        return self.hits / max(self.objects, 1)

    @property
    def best_f1(self) -> float | None:
        """The threshold that best balances precision and recall; None if no detection is true."""
        return self._best(2 * self.hits / np.maximum(self.found + self.objects, 1))

    @property
    def best_count(self) -> float | None:
        """The threshold at which the number of detections is nearest to the number of objects."""
        return self._best(-np.abs(self.found - self.objects))

    def _best(self, merit: np.ndarray) -> float | None:
        """Of equally good thresholds, the middle one."""
        best = self.thresholds[merit == merit.max()]
        return float(best[len(best) // 2]) if self.hits.any() else None


def confusion_matrix(dataset: Dataset, found: Sequence[Detections], mistakes: Mistakes) -> np.ndarray:
    """Counts with a row for each true class and a column for each detected one. The last of each is for "nothing".

    A miss and a false positive of another class that lies on it, by IoU 0.5 or more, make one confusion. So each row
    adds up to the class's objects, each column to its detections, and the diagonal holds the true positives.
    """
    nothing = len(dataset.classes)
    matrix = np.zeros((nothing + 1, nothing + 1), int)
    for sample in dataset:
        np.add.at(matrix, (sample.labels[~sample.difficult],) * 2, 1)
    misses, false = mistakes.of(*MISSES), mistakes.of(*FALSE_POSITIVES)
    missed = set(zip(misses.images.tolist(), misses.objects.tolist(), strict=True))
    for image, target in missed:
        matrix[dataset[image].labels[target], [dataset[image].labels[target], nothing]] += [-1, 1]
    for image, cause, detection, target in zip(
        false.images, false.causes, false.detections, false.objects, strict=True
    ):
        sample, own, row = dataset[image], found[image], nothing
        on_a_miss = cause == Cause.OTHER_CLASS and (image, target) in missed
        if on_a_miss and any_class_overlaps(sample, own.boxes[[detection]])[0, target] >= 0.5:
            missed.remove((image, target))
            row = sample.labels[target]
            matrix[row, nothing] -= 1
        matrix[row, own.labels[detection]] += 1
    return matrix
