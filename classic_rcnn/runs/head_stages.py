"""The stages that learn from cached features: their scale, the SVMs, box regression and calibration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from classic_rcnn.arrays import Arrays
from classic_rcnn.boxes import encode
from classic_rcnn.detections import Detections
from classic_rcnn.detector import Detector
from classic_rcnn.evaluation.outcomes import IGNORED, TRUE
from classic_rcnn.evaluation.voc import match_image
from classic_rcnn.heads import Heads, Linear
from classic_rcnn.postprocess import suppress
from classic_rcnn.progress import track
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.patches import Patch, by_image
from classic_rcnn.runs.regions import RegionStore
from classic_rcnn.threads import stream
from classic_rcnn.training import scaling
from classic_rcnn.training.calibration import choose_threshold, fit_calibration
from classic_rcnn.training.matching import regression_pairs, svm_negatives, svm_positives
from classic_rcnn.training.regression import fit_ridge
from classic_rcnn.training.svm import Examples, Miner

FOLDS = 3
_CALIBRATION_PATCHES, _CALIBRATION_OBJECTS = 400, 1200  # whichever comes first
_MOST_FOLD_SVMS = 64
_PLENTY = 5000  # positives, or pairs that refine a shared regressor, for one class
_HARDEST_KEPT = 8


@dataclass(frozen=True)
class HeadStages:
    patches: Sequence[Patch]
    classes: list[str]
    store: RegionStore
    recipe: Recipe
    machine: Machine

    def scales(self) -> Arrays:
        """The factors for pool5 and for ``features.layer``, each from its own norms."""

        def norms(number: int) -> list[np.ndarray]:
            count = len(self.store.training_boxes(self.patches[number]))
            pool5 = self.store.rows(self.patches[number], self._sample(count, scaling.SAMPLE, number))
            return [np.linalg.norm(rows, axis=1) for rows in (pool5, self.store.extractor.top(pool5))]

        chosen = self._sample(len(self.patches), scaling.SAMPLE).tolist()
        by_layer = zip(*self.machine.map(norms, chosen, "scaling"), strict=True)
        return {"scales": np.array([scaling.feature_scale(layer) for layer in by_layer])}

    def svms(self, scale: float) -> Arrays:
        """The SVMs; for calibration, the same without each fold; the hardest negatives; and the mining's course."""
        numbers, settings = range(len(self.patches)), self.recipe.svm
        chosen = self._chosen_positives()
        count = sum(len(which) for which, _ in chosen)
        start = Linear.zeros(len(self.classes), self.store.extractor.top_width)
        positives = self.machine.stream(lambda number: self._examples(number, *chosen[number]), numbers, "positives")
        miner = Miner(positives, count, start, scale, settings, self.recipe.seed)
        for _ in range(resolved(settings.passes)):
            if miner.mine(self.machine.stream(self._negatives, numbers, "mining")) == 0:
                break
        folded = miner.without_folds(self._folds(), self._folds_needed()).arrays("folds")
        record = {"hardest": miner.hardest_negatives(_HARDEST_KEPT), "mining": np.array(miner.history)}
        return miner.result().arrays("classifier") | folded | record

    def _chosen_positives(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each patch's positives, as box numbers and targets."""
        settings, classes = self.recipe.svm, len(self.classes)
        objects = np.bincount(np.concatenate([patch.truth.labels for patch in self.patches]), minlength=classes)
        # An object brings fewer proposals with it where its class has plenty, or where memory is short.
        affordable = int(settings.memory_gb * 1e9 / (4 * self.store.extractor.top_width * objects.sum())) - 1
        most = np.clip(_PLENTY // np.maximum(objects, 1), 1, None).clip(0, max(min(settings.per_object, affordable), 0))

        def positives(patch: Patch) -> tuple[np.ndarray, np.ndarray]:
            truth = patch.truth
            near, owners = svm_positives(self.store.boxes(patch), truth, settings.positive_iou, most[truth.labels])
            labels = np.append(truth.labels, truth.labels[owners])
            which = np.append(np.arange(len(truth.boxes)), len(truth.boxes) + near)
            return which, (labels[:, None] == np.arange(classes)).astype(np.int8)

        return self.machine.map(positives, self.patches, "matching")

    def _negatives(self, number: int) -> Examples:
        patch = self.patches[number]
        boxes = self.store.training_boxes(patch)
        negative = svm_negatives(boxes, patch.truth, len(self.classes), self.recipe.svm.negative_iou)
        which = np.flatnonzero(negative.any(axis=1))
        return self._examples(number, which, -negative[which].astype(np.int8))

    def _examples(self, number: int, which: np.ndarray, targets: np.ndarray) -> Examples:
        return Examples(number, which, self.store.extractor.top(self.store.rows(self.patches[number], which)), targets)

    def regressors(self, scale: float) -> Arrays:
        """One ridge regressor a class, fitted one after another so that only one class's rows are in memory."""
        settings, width = self.recipe.regression, self.store.extractor.pool5_width

        def pairs(number: int) -> tuple[np.ndarray, ...]:
            boxes, truth = self.store.training_boxes(self.patches[number]), self.patches[number].truth
            near, objects = regression_pairs(boxes, truth, settings.min_iou, resolved(settings.per_object))
            return (np.full(len(near), number), near, truth.labels[objects], encode(boxes[near], truth.boxes[objects]))

        found = self.machine.map(pairs, range(len(self.patches)), "pairing")
        owners, boxes, labels, offsets = map(np.concatenate, zip(*found, strict=True))

        def fit(pairs: np.ndarray, base: Linear, most: int) -> Linear:
            pairs = pairs[self._sample(len(pairs), most)]
            return fit_ridge(
                self._design(owners[pairs], boxes[pairs]), offsets[pairs], base, scale, resolved(settings.penalty)
            )

        base, most, present = Linear.zeros(4, width), settings.max_pairs, np.unique(labels)
        if settings.shared:
            base, most = fit(np.arange(len(labels)), base, most), min(most, _PLENTY)
            present = present if len(present) > 1 else present[:0]  # a lone class has nothing to add
        own = {k: fit(np.flatnonzero(labels == k), base, most) for k in track(present, len(present), "regression")}
        return Linear.stack([own.get(label, base) for label in range(len(self.classes))]).arrays("regressors")

    def _design(self, owners: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        design = np.ones((len(boxes), self.store.extractor.pool5_width + 1), np.float32)

        def fill(number: int) -> None:
            design[owners == number, :-1] = self.store.rows(self.patches[number], boxes[owners == number])

        list(stream(fill, np.unique(owners).tolist(), self.machine.jobs))
        return design

    def calibration(self, folded: Linear, regressors: Linear) -> Arrays:
        """Detect in training images, each with the SVMs that left it out, and fit scores to what was true."""
        classes, folds = len(self.classes), self._folds()
        heads = [
            Heads.uncalibrated(folded[k * classes : (k + 1) * classes], regressors, classes)
            for k in range(self._folds_needed())
        ]
        detector = Detector(self.classes, self.recipe, self.store.extractor, heads[0])

        def look(number: int) -> Detections:
            patch = self.patches[number]
            return replace(detector, heads=heads[folds[number]]).candidates(self.store.proposals(patch), patch.view)

        left_out = np.unique(
            [patch.number for patch, fold in zip(self.patches, folds, strict=True) if fold < len(heads)]
        )
        wanted = max(round(self._calibration_share() * (self.patches[-1].number + 1)), 1)
        chosen = set(left_out[self._sample(len(left_out), wanted)].tolist())
        numbers = [number for number, patch in enumerate(self.patches) if patch.number in chosen]
        parts = self.machine.stream(look, numbers, "calibration")
        judged, outcomes, objects = [], [], 0
        for sample, views in by_image([self.patches[number] for number in numbers], parts):
            found = suppress(views, self.recipe.nms)
            outcome = match_image(sample, found)
            judged.append(found.select(outcome != IGNORED))
            outcomes.append(outcome[outcome != IGNORED] == TRUE)
            objects += int((~sample.difficult).sum())
        found, true = Detections.concatenate(judged), np.concatenate(outcomes)
        curves = fit_calibration(found.scores, found.labels, true, classes)
        scores = replace(heads[0], calibration=curves).scores(found.scores, found.labels)
        return {"calibration": curves, "min_score": np.array(choose_threshold(scores, true, objects))}

    def _calibration_share(self) -> float:
        boxes = sum(len(patch.truth.boxes) for patch in self.patches)
        return min(_CALIBRATION_PATCHES / len(self.patches), _CALIBRATION_OBJECTS / boxes, 1)

    def _folds_needed(self) -> int:
        """Each fold costs a fit. One is enough where it holds plenty of images, or where the classes are many."""
        if self._images_with_objects() < FOLDS:
            return FOLDS
        return max(min(math.ceil(FOLDS * self._calibration_share()), _MOST_FOLD_SVMS // len(self.classes)), 1)

    def _images_with_objects(self) -> int:
        return len({patch.sample.digest for patch in self.patches if len(patch.truth.boxes)})

    def _folds(self) -> np.ndarray:
        """Each patch's fold. Tiles overlap, so whole images are dealt out, unless there are too few of them."""
        if self._images_with_objects() < FOLDS:
            return np.argsort(np.argsort([-len(patch.truth.boxes) for patch in self.patches], kind="stable")) % FOLDS
        hands = [(not patch.sample.has_objects, patch.sample.digest) for patch in self.patches]
        turn = {hand: index for index, hand in enumerate(sorted(set(hands)))}  # those with objects first
        return np.array([turn[hand] for hand in hands]) % FOLDS

    def _sample(self, total: int, count: int, *salt: int) -> np.ndarray:
        """At most ``count`` of the numbers below ``total``, sorted."""
        return np.sort(np.random.default_rng([self.recipe.seed, *salt]).permutation(total)[:count])
