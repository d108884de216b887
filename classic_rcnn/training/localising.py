"""Tuning the pretrained localiser on the user's labels.

Calibration needs images that the localiser has not seen. So it first learns without each fold that calibration
uses, and a copy is kept. The first of those copies then goes on to learn from all the images.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch

from classic_rcnn.arrays import Arrays
from classic_rcnn.data.resizing import zoom_between
from classic_rcnn.data.views import SampleView, Truth
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.localiser import Localiser
from classic_rcnn.model.localiser_parts import ImageLocaliser, LocalisedFeatures
from classic_rcnn.model.localiser_weights import in_16_bits, starting_weights
from classic_rcnn.model.network import load_arrays
from classic_rcnn.ops.seeding import seeded
from classic_rcnn.progress import say, track
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.training import finetuning
from classic_rcnn.training.augmenting import Lesson
from classic_rcnn.training.folds import folds_of
from classic_rcnn.training.localiser_descent import WEIGHT_DECAY, Descent
from classic_rcnn.training.state import Training

_LAST_SHARE, _LAST_RATE = 0.35, 0.5  # of the iterations and of the rate, for the round on all the images
_NEW_LAYER_RATE = 3
_KEPT_BYTES = 1.5e9  # of lessons, in memory; others are read again


def tune(training: Training) -> Arrays:
    """The tuned weights, those without each fold, and the losses. It goes on from a checkpoint if there is one."""
    tuning, views = _Rounds(training), training.views
    if training.earlier is None:
        (fold_of_view, folds), start = folds_of(training), starting_weights(training.recipe)
        for fold in range(folds):
            others = [view for view, its in zip(views, fold_of_view, strict=True) if its != fold]
            tuning.run(f"fold{fold}.", start, others, share=1 - _LAST_SHARE, rate=1)
        start = of_fold(tuning.done, 0)
    else:
        start = training.earlier.results["localiser"]
    tuning.run("", start, views, _LAST_SHARE, _LAST_RATE)
    return tuning.done | {"losses": np.append(tuning.done.get("fold0.losses", []), tuning.done["losses"])}


def rounds(training: Training) -> float:
    """How many times ``localiser.iterations`` all the rounds add up to."""
    return folds_of(training)[1] * (1 - _LAST_SHARE) + _LAST_SHARE


def of_fold(result: Arrays, fold: int) -> Arrays:
    """The weights that were learned without a fold, under the names that the model loads."""
    return _without_prefix(result, f"fold{fold}.")


def lessons(training: Training) -> Callable[[SampleView], Lesson]:
    """The function that gives a view's lesson, by way of any cache."""
    backbone, localiser = training.model.backbone, _localiser_of(training)

    def lesson_of(view: SampleView) -> Lesson:
        image, truth = InputImage.of_view(view), view.truth
        cells, pixels = localiser.cells(image, backbone([image])[0]), localiser.pixels(image)
        zoom = zoom_between(image.size, localiser.input_size(image.size))
        return Lesson(
            cells, pixels, Truth(truth.boxes * zoom, truth.labels, truth.ignored * zoom, truth.ignored_labels)
        )

    largest = lesson_of(max(training.views, key=lambda view: math.prod(localiser.input_size(view.view.size))))
    return lru_cache(int(_KEPT_BYTES / (largest.cells.nbytes + largest.pixels.nbytes)))(lesson_of)


def _localiser_of(training: Training) -> ImageLocaliser:
    features = training.model.features
    assert isinstance(features, LocalisedFeatures)
    return features.localiser


class _Rounds:
    """Runs of gradient descent, one after another, with one checkpoint between them."""

    def __init__(self, training: Training) -> None:
        self.training, self.lesson_of = training, lessons(training)
        checkpoint = training.read_checkpoint() or {}
        self.done, self._unfinished = _without_prefix(checkpoint, "done."), _without_prefix(checkpoint, "now.")
        self._due = time.monotonic() + finetuning.CHECKPOINT_EVERY

    def run(self, prefix: str, start: Arrays, views: Sequence[SampleView], share: float, rate: float) -> None:
        """Add what this round learns to ``done``, under names with this prefix."""
        if f"{prefix}losses" in self.done:
            return
        training, recipe = self.training, self.training.recipe
        localiser, optimiser = self._started(start, rate * recipe.localiser.rate)
        iterations = round(share * resolved(recipe.localiser.iterations)) if views else 0
        descent = Descent(
            *(localiser, [optimiser], views, self.lesson_of, iterations, recipe.localiser.batch),
            seed=recipe.seed,
            in_bf16=recipe.features.precision == "bf16",
        )
        if self._unfinished:
            descent.restore(self._unfinished)
            self._unfinished = {}
            say(f"The localiser goes on from iteration {len(descent.losses):,}.")
        name = "localiser, with some images kept back" if prefix else "localiser"
        for _ in track(descent.run(training.jobs), iterations - len(descent.losses), name):
            if time.monotonic() > self._due:
                training.write_checkpoint(_prefixed(self.done, "done.") | _prefixed(descent.checkpoint(), "now."))
                self._due = time.monotonic() + finetuning.CHECKPOINT_EVERY
        self.done |= _prefixed(in_16_bits(localiser) | {"losses": np.array(descent.losses)}, prefix)

    def _started(self, start: Arrays, rate: float) -> tuple[Localiser, torch.optim.Optimizer]:
        """The localiser with the weights that ``start`` has. The layers that it lacks are new, and learn faster."""
        training = self.training
        with seeded(training.recipe.seed):
            localiser = Localiser(training.bare_model.backbone.channels, len(training.data.classes))
        groups = []
        for name, layer in localiser.named_children():
            if is_known := any(key.startswith(f"localiser.{name}.") for key in start):
                with torch.no_grad():
                    load_arrays(layer, start, f"localiser.{name}")
            groups.append({"params": layer.parameters(), "lr": rate * (1 if is_known else _NEW_LAYER_RATE)})
        return localiser.to(training.device), torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)


def _prefixed(arrays: Arrays, prefix: str) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def _without_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
