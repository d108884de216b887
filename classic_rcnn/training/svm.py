"""One linear SVM a class, with hard-negative mining (paper, section 2.3).

The negatives are too many to hold, but only those inside the margin shape an SVM. So each class keeps a cache: it
takes in the negatives that the current SVM gets wrong, is refitted now and then, and lets go of the easy ones.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from classic_rcnn.heads import Linear
from classic_rcnn.recipe.settings import Svm
from classic_rcnn.training.solvers import fit_joint, fit_liblinear

HARD = -1.0001  #: a negative that scores over this enters the cache
EASY = -1.2  #: one that scores under this after a fit leaves it
REFIT_AFTER = 2000  #: new negatives of a class

_ROUGH_STEPS, _FINAL_STEPS = 12, 40  # of the joint solver: a fit that only steers the mining need not be exact


@dataclass(frozen=True)
class Examples:
    """Some boxes of one image."""

    image: int
    boxes: np.ndarray  #: int (N,): each box's number within the image
    features: np.ndarray  #: float32 (N, F), unscaled
    targets: np.ndarray  #: int8 (N, classes): +1 for a positive, -1 for a negative, 0 for neither


class Caches:
    """Every class's cache. A box that several classes hold is stored once, with a target for each."""

    def __init__(self, capacity: int, width: int, classes: int) -> None:
        self.size = 0
        self._features = np.empty((capacity, width), np.float32)  # takes memory only as it fills
        self._targets = np.zeros((capacity, classes), np.int8)
        self._origins = np.zeros((capacity, 2), np.int64)

    @property
    def features(self) -> np.ndarray:
        return self._features[: self.size]

    @property
    def targets(self) -> np.ndarray:
        return self._targets[: self.size]

    @property
    def origins(self) -> np.ndarray:
        """``(size, 2)``: each row's image and box numbers."""
        return self._origins[: self.size]

    @property
    def room(self) -> int:
        return len(self._features) - self.size

    def holds(self, examples: Examples) -> np.ndarray:
        """Bool ``(N, classes)``: which of these boxes each class has already."""
        rows = self._rows_of(examples)
        return (rows >= 0)[:, None] & (self._targets[rows] != 0)

    def add(self, examples: Examples, targets: np.ndarray, scale: float) -> None:
        """Take in the non-zero ``targets``, which must be new."""
        rows, wanted = self._rows_of(examples), targets.any(axis=1)
        fresh = wanted & (rows < 0)
        rows[fresh] = slots = self.size + np.arange(fresh.sum())
        self.size += len(slots)
        self._features[slots] = examples.features[fresh] * np.float32(scale)
        self._origins[slots, 0], self._origins[slots, 1] = examples.image, examples.boxes[fresh]
        self._targets[slots] = 0
        self._targets[rows[wanted]] += targets[wanted]

    def _rows_of(self, examples: Examples) -> np.ndarray:
        """Where each box is stored, or -1."""
        own = np.flatnonzero(self.origins[:, 0] == examples.image)
        stored = dict(zip(self.origins[own, 1].tolist(), own.tolist(), strict=True))
        return np.array([stored.get(box, -1) for box in examples.boxes.tolist()], np.int64)

    def drop_unused(self) -> None:
        """Fill the places of rows that no class holds with rows from the end."""
        used = np.count_nonzero(self.targets, axis=1) > 0
        self.size = int(used.sum())
        for hole, last in zip(np.flatnonzero(~used), self.size + np.flatnonzero(used[self.size :]), strict=False):
            for column in (self._features, self._targets, self._origins):
                column[hole] = column[last]


class Miner:
    def __init__(self, positives: Iterable[Examples], count: int, svms: Linear, scale: float, settings: Svm, seed: int):
        """``positives`` hold ``count`` rows in all, and stay in the caches. ``svms`` are zeros of the right shape."""
        classes, width = svms.weights.shape
        self.svms, self.scale, self.settings, self.seed = svms, scale, settings, seed
        self._budget = max(int(settings.memory_gb * 1e9 / (4 * width)), 8)
        self.caches = Caches(count + self._budget, width, classes)
        for examples in positives:
            self.caches.add(examples, examples.targets, scale)
        self._learnable = self.caches.targets.any(axis=0)
        self._size_at_fit = 0
        self._fitted = np.zeros(classes, bool)
        self._pending = np.zeros(classes, np.int64)
        #: After each image, summed over the classes: the negatives taken so far, those held now, and the fits so far.
        self.history: list[tuple[int, int, int]] = []
        self._taken = self._held = self._fits = 0

    def mine(self, images: Iterable[Examples]) -> int:
        """One pass over the images. Returns how many negatives it added."""
        before, most = self._taken, min(self.settings.per_image or self._budget, self._budget // 4)
        for examples in images:
            # Before its first fit an SVM scores everything 0, so it takes all of the first image's negatives.
            margins = self.unscaled(self.svms)(examples.features)
            hard = (examples.targets < 0) & (margins > HARD) & self._learnable
            hard &= ~self.caches.holds(examples)
            hardest_first = np.argsort(-np.where(hard, margins, -np.inf).max(axis=1), kind="stable")
            hard[hardest_first[most:]] = False
            if hard.any(axis=1).sum() > self.caches.room:
                self._make_room()
            self.caches.add(examples, -hard.astype(np.int8), self.scale)
            self._pending += hard.sum(axis=0)
            self._taken += int(hard.sum())
            self._held += int(hard.sum())
            self._refit(self._due())
            self.history.append((self._taken, self._held, self._fits))
        self._refit((self._pending > 0) | (self.settings.solver == "joint"), _FINAL_STEPS)
        return self._taken - before

    def result(self) -> Linear:
        """The SVMs, for unscaled features. A class without positives scores -inf."""
        return self._finished(self.svms, self.caches.targets)

    def without_folds(self, fold_of_image: np.ndarray, folds: int) -> Linear:
        """For each fold in turn, SVMs fitted on the cached rows of the other folds: ``folds * classes`` outputs."""
        fold_of_row = fold_of_image[self.caches.origins[:, 0]]
        targets = np.hstack([self.caches.targets * (fold_of_row != fold)[:, None] for fold in range(folds)])
        svms = Linear.zeros(targets.shape[1], self.caches.features.shape[1])
        self._fit(svms, targets, np.ones(targets.shape[1], bool), _FINAL_STEPS)
        return self._finished(svms, targets)

    def hardest_negatives(self, count: int) -> np.ndarray:
        """``(classes, count, 2)``: the image and box of each class's best-scoring negatives; -1 past the last."""
        margins = np.where(self.caches.targets < 0, self.svms(self.caches.features), -np.inf)
        hardest = np.full((margins.shape[1], count, 2), -1)
        for label, column in enumerate(margins.T):
            rows = np.argsort(-column, kind="stable")[: min(count, np.isfinite(column).sum())]
            hardest[label, : len(rows)] = self.caches.origins[rows]
        return hardest

    def unscaled(self, svms: Linear) -> Linear:
        return Linear(svms.weights * np.float32(self.scale), svms.bias)

    def _due(self) -> np.ndarray:
        first = ~self._fitted & (self._pending > 0)
        if self.settings.solver == "liblinear":
            return first | (self._pending > REFIT_AFTER)
        # A joint fit costs the same for one class as for all, and grows with the caches: wait until it pays.
        crowded = self.caches.size > self._size_at_fit + max(REFIT_AFTER, self._size_at_fit // 2)
        return (self._pending > 0) & (first.any() or crowded)

    def _refit(self, due: np.ndarray, steps: int = _ROUGH_STEPS) -> None:
        if not due.any():
            return
        targets = self.caches.targets
        self._fit(self.svms, targets, due, steps)
        self._fitted |= due
        self._pending[due] = 0
        targets[(targets < 0) & (self.svms(self.caches.features) < EASY) & due] = 0
        self._fits += int(due.sum())
        self._drop_unused()
        self._size_at_fit = self.caches.size

    def _fit(self, svms: Linear, targets: np.ndarray, due: np.ndarray, steps: int) -> None:
        due = due & (targets > 0).any(axis=0) & (targets < 0).any(axis=0)
        if due.any():
            if self.settings.solver == "liblinear":
                fitted = fit_liblinear(self.caches.features, targets[:, due], self.settings, self.seed)
            else:
                fitted = fit_joint(self.caches.features, targets[:, due], svms[due], self.settings, steps)
            svms.weights[due], svms.bias[due] = fitted.weights, fitted.bias

    def _make_room(self) -> None:
        """Memory is full: refit, and if that frees under a quarter of it, drop the easiest negatives."""
        self._refit(self._pending > 0)
        targets = self.caches.targets
        hardness = np.where(targets < 0, self.svms(self.caches.features), -np.inf).max(axis=1)
        hardness[(targets > 0).any(axis=1)] = np.inf
        targets[np.argsort(hardness, kind="stable")[: max(self._budget // 4 - self.caches.room, 0)]] = 0
        self._drop_unused()

    def _drop_unused(self) -> None:
        self.caches.drop_unused()
        self._held = int((self.caches.targets < 0).sum())

    def _finished(self, svms: Linear, targets: np.ndarray) -> Linear:
        return self.unscaled(Linear(svms.weights, np.where((targets > 0).any(axis=0), svms.bias, -np.inf)))
