"""A rough forecast of a sweep's time and disk, from timing a little of its work on this machine."""

import time
from collections.abc import Callable

import numpy as np

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.proposals import for_recipe
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.runs.cache import fingerprint
from classic_rcnn.runs.map_stage import MapStage
from classic_rcnn.runs.patches import Patch, patches_of, search_key
from classic_rcnn.runs.preflight import feature_bytes
from classic_rcnn.runs.stages import Stages
from classic_rcnn.threads import torch_threads

_PROBE_BOXES = {"cpu": 16, "cuda": 128}
_TRAINING_PASSES = 4  # a step of SGD, in forward passes
# Core-seconds for each number of each box's row: reading it once; and mining and fitting, for each class.
_READING, _MINING = 3e-9, 2.5e-9
_CALIBRATION_PATCHES = 400


class Forecast:
    """Add each variant. Work that the cache holds, or that an earlier variant shares, counts for nothing."""

    def __init__(self, test: Dataset) -> None:
        self.test, self.seconds, self.bytes = test, 0.0, 0.0
        self._counted: set[str] = set()
        self._probes: dict[str, float] = {}

    def add(self, stages: Stages) -> None:
        recipe, network, jobs = stages.recipe, stages.network, stages.machine.jobs
        train, test = stages.patches, patches_of(self.test, recipe)

        def due(key: str | None) -> bool:
            is_new = key is not None and key not in self._counted and not stages.machine.cache.has(key)
            self._counted.add(key or "")
            return is_new

        if not recipe.has_rpn and (searches := sum(due(search_key(patch, recipe)) for patch in (*train, *test))):
            search = self._probe(for_recipe.search_options(recipe), lambda: _timed_search(train[0], stages))
            self.seconds += searches * search / jobs

        boxes, features = for_recipe.typical_count(recipe), recipe.features
        kind = (features.method, features.backbone, features.precision, recipe.warp.size, recipe.roi.size)
        a_pass = self._probe(kind, lambda: _timed_pass(train[0], stages))
        a_pass /= jobs if stages.machine.device.type == "cpu" else 1  # the workers share one card
        a_patch = a_pass * (boxes if features.method == "warp" else 1)
        width = self._probe((kind, "width"), lambda: _row_width(stages))
        reading = boxes * width * _READING

        if due(stages.keys.get("finetuning")):
            assert not isinstance(network, MapStage)
            settings = recipe.finetune
            batch = settings.foreground + settings.background if features.method == "warp" else recipe.roi.images
            slower = 2 if features.precision == "int8" else 1
            self.seconds += resolved(settings.iterations) * batch * a_pass * _TRAINING_PASSES * slower
            self.bytes += 3 * 4 * sum(parameter.numel() for parameter in network.pretrained[0].parameters())
        # Variants that read other layers share pool5, and those with other boxes share a map.
        shared = (network.rows_key, recipe.proposals) if features.method == "warp" else network.key
        trained = stages.keys.get("features") or stages.keys["finetuning"]
        if not stages.machine.cache.has(trained) and due(fingerprint("forecast", shared)):
            self.seconds += (len(train) * ("features" in stages.keys) + len(test)) * a_patch
            self.bytes += feature_bytes(stages, len(self.test))
        if due(stages.keys.get("svms")):
            mining = boxes * width * _MINING * (len(stages.data.classes) if recipe.svm.solver == "liblinear" else 2)
            self.seconds += resolved(recipe.svm.passes) * len(train) * (reading + mining)
        self.seconds += min(len(train), _CALIBRATION_PATCHES) * reading * due(stages.keys.get("calibration"))
        self.seconds += len(test) * reading

    def _probe(self, what: object, measure: Callable[[], float]) -> float:
        if repr(what) not in self._probes:
            with torch_threads(1):
                self._probes[repr(what)] = measure()
        return self._probes[repr(what)]


def _timed(work: Callable[[], object]) -> float:
    work()  # the first call compiles, and fills caches
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _timed_search(patch: Patch, stages: Stages) -> float:
    return _timed(lambda: for_recipe.search(patch.image(), stages.recipe))


def _timed_pass(patch: Patch, stages: Stages) -> float:
    """Through the convolutions: one box if they are warped, and otherwise one image."""
    if isinstance(stages.network, MapStage):
        backbone = stages.network.backbone
        return _timed(lambda: backbone.encode(patch.image()))
    extractor, count = stages.network.extractor(None), _PROBE_BOXES[stages.machine.device.type]
    boxes = np.tile(np.array([0, 0, *patch.view.size], np.float32), (count, 1))
    return _timed(lambda: extractor.encode(patch.image(), boxes)) / (count if extractor.per_box else 1)


def _row_width(stages: Stages) -> float:
    if isinstance(stages.network, MapStage):
        return stages.recipe.pooling.grid**2 * stages.recipe.pooling.channels
    return stages.network.pretrained[0].pool5_width
