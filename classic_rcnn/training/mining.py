"""One linear SVM for each class, with hard-negative mining (paper, section 2.3).

The negatives are too many to hold, but only those inside the margin shape an SVM. So each class keeps a cache: it
takes in the negatives that the current SVM gets wrong, is refitted now and then, and lets go of the easy ones.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from classic_rcnn.model.heads import Estimators, Linear
from classic_rcnn.ops.batching import free_memory, joined, upload
from classic_rcnn.progress import say
from classic_rcnn.recipe.settings import Svm
from classic_rcnn.training.estimators import fit_estimators
from classic_rcnn.training.liblinear import fit_liblinear
from classic_rcnn.training.solvers import ROUNDED_HINGE, SQUARED_HINGE, fit_joint, in_floats
from classic_rcnn.training.state import Examples

HARD = -1.0001  #: a negative that scores over this enters the cache
EASY = -1.2  #: one that scores under this after a fit leaves it
REFIT_AFTER, REFIT_GROWTH = 2000, 1 / 3  #: a refit is due after so many new rows, and so much growth of the caches

_NEAR = -1.05  # LinearSVC needs much memory, so it gets only the negatives that may end on the margin or inside it
# Of the joint solver. A fit from zero needs many. One from the last weights, which only steers the mining, needs few.
_FIRST_STEPS, _ROUGH_STEPS, _FINAL_STEPS = 30, 8, 60


class Caches:
    """Every class's cache. A box that several classes hold is stored once, with a target for each.

    The rows are scaled, and held in 16 bits on the device. The host keeps the books.
    """

    def __init__(self, capacity: int, width: int, classes: int, device: torch.device) -> None:
        self.size = 0
        self._features = torch.empty((capacity, width), dtype=torch.float16, device=device)  # a CPU pays as it fills
        self._targets = np.zeros((capacity, classes), np.int8)
        self._origins = np.zeros((capacity, 2), np.int64)

    @property
    def features(self) -> Tensor:
        return self._features[: self.size]

    @property
    def targets(self) -> np.ndarray:
        return self._targets[: self.size]

    @property
    def origins(self) -> np.ndarray:
        """``(size, 2)``: each row's view and box numbers."""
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
        fresh = np.flatnonzero(wanted & (rows < 0))
        slots = slice(self.size, self.size + len(fresh))
        rows[fresh], self.size = np.arange(slots.start, slots.stop), slots.stop
        self._features[slots] = examples.features[upload(fresh, self._features.device)] * scale
        self._origins[slots], self._targets[slots] = examples.origins[fresh], 0
        self._targets[rows[wanted]] += targets[wanted]

    def _rows_of(self, examples: Examples) -> np.ndarray:
        """Where each box is stored, or -1."""
        near = np.flatnonzero(np.isin(self.origins[:, 0], np.unique(examples.origins[:, 0])))
        stored, asked = (origins @ [2**32, 1] for origins in (self.origins[near], examples.origins))
        _, among_stored, among_asked = np.intersect1d(stored, asked, assume_unique=True, return_indices=True)
        rows = np.full(len(asked), -1)
        rows[among_asked] = near[among_stored]
        return rows

    def drop_unused(self) -> None:
        """Fill the places of rows that no class holds with rows from the end."""
        used = np.count_nonzero(self.targets, axis=1) > 0
        self.size = int(used.sum())
        moves = np.stack([np.flatnonzero(~used[: self.size]), self.size + np.flatnonzero(used[self.size :])])
        for column in (self._targets, self._origins):
            column[moves[0]] = column[moves[1]]
        for holes, last in upload(moves, self._features.device).split(1024, dim=1):
            self._features[holes] = self._features[last]


class Miner:
    def __init__(self, positives: Iterator[Examples], count: int, scale: float, settings: Svm, estimator: Any = None):
        """``positives`` hold ``count`` rows at most, and stay in the caches.

        Linear SVMs steer the mining. A researcher's ``estimator``, if there is one, takes their place in the last fit.
        """
        first = next(positives)
        classes, width, device = first.targets.shape[1], first.features.shape[1], first.features.device
        self.scale, self.settings, self.estimator = scale, settings, estimator
        self.svms = Linear.zeros(classes, width, device)
        memory = min(settings.memory_gb * 1e9, free_memory() / 2 if device.type == "cuda" else np.inf)
        self._budget = max(int(memory / (2 * width)), 8)
        self.caches = Caches(count + self._budget, width, classes, device)
        for examples in chain([first], positives):
            self.caches.add(examples, examples.targets, scale)
        self._learnable = self.caches.targets.any(axis=0)
        self._loss = SQUARED_HINGE if settings.solver == "joint" else ROUNDED_HINGE
        self._size_at_fit, self._is_short_of_memory = 0, False
        self._random: list[Examples] = []
        #: After each image, summed over the classes: the negatives taken so far, those held now, and the fits so far.
        self.history: list[tuple[int, int, int]] = []
        self._taken = self._held = self._fits = 0

    def start(self, negatives: Iterable[Examples]) -> None:
        """The first fit. An SVM that has not been fitted scores everything 0, so it takes all of these negatives."""
        for examples in negatives:
            self._take_hard(examples)
            if self.estimator is not None:
                self._random.append(examples)
        self._refit(_FIRST_STEPS)

    def mine(self, negatives: Iterable[Examples]) -> int:
        """One pass over the images. Returns how many negatives it added."""
        before = self._taken
        for examples in negatives:
            self._take_hard(examples)
            # A fit costs as much for one class as for all, and more as the caches grow: so wait until it pays.
            if self.caches.size > self._size_at_fit + max(REFIT_AFTER, REFIT_GROWTH * self._size_at_fit):
                self._refit()
            self.history += [(self._taken, self._held, self._fits)] * len(np.unique(examples.origins[:, 0]))
        self._refit(_FINAL_STEPS if self.settings.solver == "joint" else _ROUGH_STEPS)  # others have a last fit to come
        return self._taken - before

    def classifiers(self, seed: int, jobs: int) -> Linear | Estimators:
        """The last fit, for unscaled features. A class without positives scores -inf."""
        if self.estimator is not None:
            return fit_estimators(self.estimator, *self._with_easy_negatives()[:2], self.scale, seed)
        if self.settings.solver == "liblinear":
            self._evict(_NEAR)
            rows, settings = self.caches.features, self.settings
            self.svms = self._fitted(lambda targets, _: fit_liblinear(rows, targets, settings, seed, jobs))
        return self._finished(self.svms, self.caches.targets)

    def without_folds(self, fold_of_view: np.ndarray, folds: int, seed: int) -> list[Linear | Estimators]:
        """For each fold in turn, the classifiers that the cached rows of the other folds give."""
        if folds == 0:
            return []
        rows, targets, origins = self._with_easy_negatives()
        each = [targets * (fold_of_view[origins[:, 0]] != fold)[:, None] for fold in range(folds)]
        if self.estimator is not None:
            return [fit_estimators(self.estimator, rows, own, self.scale, seed) for own in each]
        every = np.hstack(each)
        start = Linear.zeros(every.shape[1], rows.shape[1], rows.device)
        svms = self._finished(self._fitted(self._joint(_FIRST_STEPS), every, start), every)
        return list(map(Linear, svms.weights.chunk(folds), svms.bias.chunk(folds)))

    def hardest_negatives(self, count: int) -> np.ndarray:
        """``(classes, count, 2)``: the view and box of each class's best-scoring negatives; -1 past the last."""
        margins = np.where(self.caches.targets < 0, self._cached_margins(), -np.inf)
        hardest = np.full((margins.shape[1], count, 2), -1)
        for label, column in enumerate(margins.T):
            rows = np.argsort(-column, kind="stable")[: min(count, np.isfinite(column).sum())]
            hardest[label, : len(rows)] = self.caches.origins[rows]
        return hardest

    def _take_hard(self, examples: Examples) -> None:
        """All the classes are scored in one product. Where there is a limit, the hardest go first."""
        margins = Linear(self.svms.weights * self.scale, self.svms.bias)(examples.features).cpu().numpy()
        hard = (examples.targets < 0) & (margins > HARD) & self._learnable & ~self.caches.holds(examples)
        rows = np.flatnonzero(hard.any(axis=1))
        rows = rows[np.argsort(-np.where(hard[rows], margins[rows], -np.inf).max(axis=1), kind="stable")]
        for view in np.unique(examples.origins[rows, 0]) if self.settings.per_image else ():
            hard[rows[examples.origins[rows, 0] == view][self.settings.per_image :]] = False
        hard[rows[hard[rows].any(axis=1)][self._budget // 4 :]] = False
        if hard.any(axis=1).sum() > self.caches.room:
            self._make_room()
        self.caches.add(examples, -hard.astype(np.int8), self.scale)
        self._taken += int(hard.sum())
        self._held += int(hard.sum())

    def _refit(self, steps: int = _ROUGH_STEPS) -> None:
        """All the classes together, from their last weights. Then the easy negatives go."""
        self.svms = self._fitted(self._joint(steps))
        self._fits += int(self._learnable.sum())
        self._evict(EASY)

    def _evict(self, margin: float) -> None:
        targets = self.caches.targets
        targets[(targets < 0) & (self._cached_margins() < margin)] = 0
        self._drop_unused()

    def _joint(self, steps: int) -> Callable[[np.ndarray, Linear], Linear]:
        return lambda targets, start: fit_joint(self.caches.features, targets, start, self.settings, self._loss, steps)

    def _fitted(
        self,
        solve: Callable[[np.ndarray, Linear], Linear],
        targets: np.ndarray | None = None,
        start: Linear | None = None,
    ) -> Linear:
        """Solve for the columns that have both positives and negatives. The others keep their weights."""
        targets, start = self.caches.targets if targets is None else targets, start or self.svms
        columns = np.flatnonzero((targets > 0).any(axis=0) & (targets < 0).any(axis=0))
        if len(columns) == 0:
            return start
        where = upload(columns, start.bias.device)
        fitted = solve(targets[:, columns], Linear(start.weights[where], start.bias[where]))
        return Linear(start.weights.index_copy(0, where, fitted.weights), start.bias.index_copy(0, where, fitted.bias))

    def _cached_margins(self) -> np.ndarray:
        return torch.cat([self.svms(rows) for _, rows in in_floats(self.caches.features)]).cpu().numpy()

    def _make_room(self) -> None:
        """Memory is full: refit, and if that frees under a quarter of it, drop the easiest negatives."""
        self._refit()
        targets = self.caches.targets
        hardness = np.where(targets < 0, self._cached_margins(), -np.inf).max(axis=1)
        hardness[(targets > 0).any(axis=1)] = np.inf
        dropped = np.argsort(hardness, kind="stable")[: max(self._budget // 4 - self.caches.room, 0)]
        if not self._is_short_of_memory and (hardness[dropped] > HARD).any():
            self._is_short_of_memory = True
            say("The hard negatives do not all fit in svm.memory_gb, so the easiest go. More may give better SVMs.")
        targets[dropped] = 0
        self._drop_unused()

    def _drop_unused(self) -> None:
        self.caches.drop_unused()
        self._held, self._size_at_fit = int((self.caches.targets < 0).sum()), self.caches.size

    def _with_easy_negatives(self) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """The caches, and for an estimator the first random negatives too: unlike an SVM, it may need the easy ones."""
        rows = joined([self.caches.features, *((some.features * self.scale).half() for some in self._random)])
        targets = np.vstack([self.caches.targets, *(some.targets for some in self._random)])
        return rows, targets, np.vstack([self.caches.origins, *(some.origins for some in self._random)])

    def _finished(self, svms: Linear, targets: np.ndarray) -> Linear:
        has_positives = upload(targets.max(axis=0) > 0, svms.bias.device)
        return Linear(svms.weights * self.scale, torch.where(has_positives, svms.bias, -torch.inf))
