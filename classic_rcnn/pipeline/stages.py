"""Training as a chain of stages. Each result is cached under a fingerprint of all that it depends on."""

import hashlib
import shutil
import time
from functools import cached_property

import numpy as np

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.records import listed
from classic_rcnn.detections import Detections
from classic_rcnn.detector import Detector
from classic_rcnn.errors import RcnnError
from classic_rcnn.features.hardware import resolve_precision
from classic_rcnn.features.network import RegionNetwork
from classic_rcnn.features.warped import WarpedExtractor
from classic_rcnn.features.weights import find_weights
from classic_rcnn.heads import Heads, Linear
from classic_rcnn.pipeline import network_stage
from classic_rcnn.pipeline.cache import Arrays, fingerprint
from classic_rcnn.pipeline.head_stages import HeadStages
from classic_rcnn.pipeline.machine import Machine
from classic_rcnn.pipeline.patches import PROPOSALS_VERSION, Patch, by_image, patches_of, proposals_of
from classic_rcnn.pipeline.progress import duration, file_size, say
from classic_rcnn.pipeline.regions import RegionStore
from classic_rcnn.recipe import Recipe

#: Raise a stage's version when its code gives another result, so that what was cached is not used.
VERSIONS = {"finetuning": 1, "features": 1, "svms": 1, "regression": 1, "calibration": 1, "evaluation": 1}


class Stages:
    """Ask for any stage's result. What is cached is read; what is not is computed, after all that it needs."""

    def __init__(self, data: Dataset, recipe: Recipe, machine: Machine) -> None:
        precision = resolve_precision(recipe.features.precision, recipe.features.backbone, machine.device)
        self.recipe = recipe.override({"features.precision": precision})
        self.data, self.machine = data, machine
        self.patches = patches_of(data, self.recipe)
        self.weights = find_weights(self.recipe.features)
        with self.weights.open("rb") as file:
            self.weights_digest = hashlib.file_digest(file, "sha256").hexdigest()
        self.keys = self._fingerprints()
        self.seconds: dict[str, float] = {}  #: what each stage took when it was computed
        self._results: dict[str, Arrays] = {}

    def _fingerprints(self) -> dict[str, str]:
        """What each stage depends on."""
        recipe, device, keys = self.recipe, self.machine.device, {}
        labels = fingerprint("labels", len(self.data.classes), [patch.truth for patch in self.patches])

        def depends(stage: str, *inputs: object) -> str:
            keys[stage] = fingerprint(stage, VERSIONS.get(stage, PROPOSALS_VERSION), *inputs)
            return keys[stage]

        boxes = depends("proposals", [patch.content for patch in self.patches], recipe.proposals, recipe.seed)
        network: object = (recipe.features.backbone, self.weights_digest)
        if recipe.finetune.iterations:
            arithmetic = (network_stage.training_precision(recipe, device), device.type)
            network = depends("finetuning", network, boxes, labels, recipe.warp, recipe.finetune, arithmetic)
        self._network_key = (VERSIONS["features"], network, recipe.warp, recipe.features.precision, device.type)
        features = depends("features", self._network_key, boxes, labels, recipe.features.layer)
        if recipe.classifier == "svm":
            depends("svms", features, recipe.svm)
        if recipe.refinement == "ridge":
            depends("regression", self._network_key, boxes, labels, recipe.regression)
        if recipe.classifier == "svm":
            judged = [sample.difficult for sample in self.data]
            depends("calibration", keys["svms"], keys.get("regression"), recipe.nms, judged)
        return keys

    def result(self, stage: str) -> Arrays:
        """The result of one of the stages in ``keys``, after those before it."""
        for name in self.keys:
            if name not in self._results:
                self._results[name] = self._fetch(name)
            if name == stage:
                return self._results[name]
        raise KeyError(stage)

    def _fetch(self, stage: str) -> Arrays:
        cache, key, started = self.machine.cache, self.keys[stage], time.perf_counter()
        cache.pinned.add(key)
        if (arrays := cache.read(key)) is None:
            arrays = getattr(self, f"_{stage}")()
            arrays["seconds"] = np.array(time.perf_counter() - started)
            cache.write(key, arrays)
            cache.remove(f"{key}-checkpoint")
            say(f"{stage}: done in {duration(float(arrays['seconds']))}")
        else:
            say(f"{stage}: cached")
        self.seconds[stage] = float(arrays["seconds"])
        return arrays

    def _proposals(self) -> Arrays:
        counts = self.machine.map(lambda patch: len(self.proposals_of(patch)), self.patches, "proposals")
        return {"counts": np.array(counts)}

    def _finetuning(self) -> Arrays:
        checkpoint, classes = f"{self.keys['finetuning']}-checkpoint", len(self.data.classes)
        self.machine.cache.pinned.add(checkpoint)
        return network_stage.finetune(self._pretrained, self.patches, classes, self.recipe, self.machine, checkpoint)

    def _features(self) -> Arrays:
        store = self.store

        def extract(patch: Patch) -> None:
            if not store.is_cached(patch):
                store.proposals(patch)
                store.objects(patch)

        self.machine.map(extract, self.patches, "features")
        return self._heads.scales()

    def _svms(self) -> Arrays:
        return self._heads.svms(float(self.result("features")["scales"][1]))

    def _regression(self) -> Arrays:
        return self._heads.regressors(float(self.result("features")["scales"][0]))

    def _calibration(self) -> Arrays:
        return self._heads.calibration(Linear.from_arrays(self.result("svms"), "folds"), self.regressors())

    def proposals_of(self, patch: Patch) -> np.ndarray:
        return proposals_of(patch, self.recipe, self.machine.cache)

    def regressors(self) -> Linear:
        if "regression" not in self.keys:
            return Linear.zeros(0, self.store.extractor.pool5_width)
        return Linear.from_arrays(self.result("regression"), "regressors")

    def losses(self) -> list[float]:
        return self.result("finetuning")["losses"].tolist() if "finetuning" in self.keys else []

    def detector(self) -> Detector:
        """Run every stage, and put the results together."""
        classes, last = list(self.data.classes), self.result(list(self.keys)[-1])
        if self.recipe.classifier == "softmax":
            softmax = Linear.from_arrays(self.result("finetuning"), "classifier")
            heads, min_score = Heads.uncalibrated(softmax, self.regressors(), len(classes)), 0.5
        else:
            svms = Linear.from_arrays(self.result("svms"), "classifier")
            heads, min_score = Heads(svms, self.regressors(), last["calibration"]), float(last["min_score"])
        return Detector(classes, self.recipe, self.store.extractor, heads, min_score)

    def detect(self, detector: Detector, data: Dataset) -> list[Detections]:
        """What ``detector.detect`` finds in each image, by way of the cache if their features fit in it."""
        store, patches = self.store, patches_of(data, self.recipe)
        keep = self._disk_needed(len(self.patches) + len(patches), store.extractor.pool5_width) < store.cache.limit
        parts = self.machine.stream(
            lambda patch: detector.candidates(store.proposals(patch, keep), patch.view), patches, "detection"
        )
        return [detector.merge(views) for _, views in by_image(patches, parts)]

    def check_before_starting(self, test_images: int = 0) -> None:
        """Raise what can be known before slow work, and say what the run will need."""
        counts = np.bincount(np.concatenate([p.truth.labels for p in self.patches]), minlength=len(self.data.classes))
        if not counts.any():
            raise RcnnError("the training images have no boxes")
        if missing := [name for name, count in zip(self.data.classes, counts, strict=True) if not count]:
            say(f"Classes with no training boxes, which will never be detected: {listed(missing)}.")
        cache = self.machine.cache
        say(f"Computing on {self.machine.device} in {self.recipe.features.precision}, with {self.machine.jobs} jobs.")
        if not cache.has(self.keys["features"]):
            cache.folder.mkdir(parents=True, exist_ok=True)
            count = len(self.patches) * (1 + test_images / len(self.data))
            needed, free = (
                self._disk_needed(count, self._pretrained[0].pool5_width),
                shutil.disk_usage(cache.folder).free,
            )
            say(f"Features need up to {file_size(needed)} in {cache.folder}; {file_size(free)} is free.")
            if needed > cache.limit:
                say(f"That is past the cache's {file_size(cache.limit)}, which slows training: raise RCNN_CACHE_GB.")

    def _disk_needed(self, patches: float, width: int) -> float:
        typical = {"single": 400, "fast": 2200, "quality": 10_000}[self.recipe.proposals.mode]
        return patches * min(self.recipe.proposals.limit or typical, typical) * width * 0.55

    @cached_property
    def _pretrained(self) -> tuple[RegionNetwork, list[str]]:
        return network_stage.pretrained_network(self.recipe, self.weights)

    @cached_property
    def store(self) -> RegionStore:
        """Features from the finished network."""
        recipe, machine = self.recipe, self.machine
        tuned = "finetuning" in self.keys
        network = RegionNetwork.from_arrays(self.result("finetuning"), recipe) if tuned else self._pretrained[0]
        in_int8 = recipe.features.precision == "int8"
        # AlexNet gets its ranges in any case: the model may be opened on a machine that runs it in int8.
        needs_ranges = in_int8 or recipe.features.backbone == "alexnet"
        ranges = network_stage.int8_ranges(network, self.patches, recipe, machine) if needs_ranges else {}
        key = fingerprint("extractor", self._network_key, ranges if in_int8 else None)
        return RegionStore(WarpedExtractor(network, ranges, recipe, machine.device), key, recipe, machine.cache)

    @property
    def _heads(self) -> HeadStages:
        return HeadStages(self.patches, self.data.classes, self.store, self.recipe, self.machine)
