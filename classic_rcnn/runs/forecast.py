"""The one forecast of a training's time and disk, from timing a little of its work on this machine."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.views import sample_views
from classic_rcnn.model.build import build, build_search
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.warped_features import BATCH
from classic_rcnn.ops.batching import upload
from classic_rcnn.ops.precision import training_precision
from classic_rcnn.ops.seeding import seeded
from classic_rcnn.proposals import for_recipe
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.runs.cache import fingerprint
from classic_rcnn.runs.feature_store import feature_bytes
from classic_rcnn.runs.search_store import search_key
from classic_rcnn.runs.stages import Stages
from classic_rcnn.threads import torch_threads
from classic_rcnn.training import folds, localising
from classic_rcnn.training.state import Training

_TRAINING_PASSES = 4  # a step of SGD, in forward passes
_LESSON = 0.15  # of the localiser's, in passes of the backbone
_INT8_SPEED = 2  # against floats
_READING, _MINING = 3e-9, 3e-9  # core-seconds for each number of each box's row


class _Costs(NamedTuple):
    """Of a recipe's network. Times are seconds on one core, or on the card."""

    view: float
    step: float
    view_bytes: float
    network_bytes: float
    row_width: int


class Forecast:
    """Add each training. Work that the cache holds, or that an earlier training shares, counts for nothing."""

    def __init__(self, test: Dataset) -> None:
        self.test, self.seconds, self.bytes = test, 0.0, 0.0
        self._counted: set[str] = set()
        self._searches: dict[str, float] = {}
        self._networks: dict[str, _Costs] = {}

    def add(self, training: Training) -> None:
        """A plain ``Training`` has no cache, so all of its work counts."""
        recipe, train, test = training.recipe, training.views, sample_views(self.test, training.recipe)
        stages = training if isinstance(training, Stages) else None
        keys = stages.keys if stages else {stage: stage for stage in recipe.stages}

        def is_due(key: str | None) -> bool:
            is_new = key is not None and key not in self._counted and not (stages and stages.cache.has(key))
            self._counted.add(key or "")
            return is_new

        if "proposals" in keys and (count := sum(is_due(search_key(v.content, recipe)) for v in (*train, *test))):
            self.seconds += count * self._search_seconds(training) / training.jobs
        costs, cores = self._costs(training), training.jobs if training.device.type == "cpu" else 1
        if is_due(keys.get("finetuning")):
            self.seconds += resolved(recipe.finetune.iterations) * costs.step / cores
            self.bytes += 3 * costs.network_bytes
        if is_due(keys.get("localiser")):
            lessons = resolved(recipe.localiser.iterations) * recipe.localiser.batch * localising.rounds(training)
            self.seconds += lessons * costs.view * _LESSON / cores
        # Variants that read other layers, or fit other heads, share the features.
        is_trained = stages is not None and stages.cache.has(keys.get("features") or keys["finetuning"])
        if not is_trained and is_due(fingerprint("forecast", stages and stages.rows_key, recipe.proposals)):
            views = len(train) * ("features" in keys) + len(test)
            self.seconds += views * costs.view / cores
            self.bytes += views * costs.view_bytes
        numbers = for_recipe.typical_count(recipe) * costs.row_width if training.device.type == "cpu" else 0
        if is_due(keys.get("svms")):
            self.seconds += resolved(recipe.svm.passes) * len(train) * numbers * (_READING + _MINING)
        calibrated = min(len(train), folds.MOST_VIEWS) * is_due(keys.get("calibration"))
        self.seconds += (calibrated + len(test)) * numbers * _READING

    def _search_seconds(self, training: Training) -> float:
        if (kind := repr(for_recipe.search_options(training.recipe))) not in self._searches:
            search = build_search(training.recipe)
            self._searches[kind] = _timed(lambda: search(InputImage.of_view(training.views[0])))
        return self._searches[kind]

    def _costs(self, training: Training) -> _Costs:
        recipe = training.recipe
        batch = recipe.finetune.foreground + recipe.finetune.background
        kind = repr((recipe.features, recipe.warp.size, recipe.pooling, recipe.roi, recipe.proposals, batch))
        if kind not in self._networks:
            self._networks[kind] = _measured(training)
        return self._networks[kind]


def _measured(training: Training) -> _Costs:
    """On a network with random weights, which is as fast as a trained one and needs no download."""
    device, view, asked = training.device, training.views[0], training.recipe.features.precision
    recipe = training.recipe.override({"features.precision": training_precision(asked, device)})
    with seeded(0):
        model = build(recipe, len(training.data.classes), training.own)
    network_bytes = 4 * sum(parameter.numel() for parameter in model.network.parameters())
    model.accelerate(device)
    pixels, count, boxes = view.image(), BATCH[device.type], for_recipe.typical_count(recipe)
    probes = upload(np.tile(np.array([0, 0, *view.view.size], np.float32), (count, 1)), device)

    def convolutions() -> object:
        images = [InputImage.of(pixels)]
        return model.features.pool5(images, model.backbone(images), [probes]).cpu()

    seconds = _timed(convolutions)
    if model.features.is_per_box:
        a_view = seconds * boxes / count / (_INT8_SPEED if asked == "int8" else 1)
        a_batch = seconds * (recipe.finetune.foreground + recipe.finetune.background) / count
    else:
        a_view, a_batch = seconds, seconds * recipe.roi.images
    view_bytes = feature_bytes(model, [view], recipe, device)
    return _Costs(a_view, a_batch * _TRAINING_PASSES, view_bytes, network_bytes, model.features.pool5_width)


def _timed(work: Callable[[], object]) -> float:
    with torch_threads(1):
        work()  # the first call compiles, and fills caches
        started = time.perf_counter()
        work()
        return time.perf_counter() - started
