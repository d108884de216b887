"""Training as a chain of stages. Each result is cached under a fingerprint of all that it depends on."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property

import msgspec
import numpy as np

from classic_rcnn.arrays import Arrays
from classic_rcnn.data.dataset import Dataset
from classic_rcnn.detections import Detections
from classic_rcnn.detector import Detector
from classic_rcnn.errors import RcnnError
from classic_rcnn.heads import Heads, Linear
from classic_rcnn.ops.precision import resolve_precision
from classic_rcnn.progress import say
from classic_rcnn.recipe.auto import derive
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.runs.cache import fingerprint
from classic_rcnn.runs.head_stages import HeadStages
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.map_stage import MapStage
from classic_rcnn.runs.memory import advising_on_memory, peak_memory
from classic_rcnn.runs.patches import PROPOSALS_VERSION, Patch, boxes_by_image, by_image, patches_of, proposals_of
from classic_rcnn.runs.regions import RegionStore
from classic_rcnn.runs.roi_stage import RoiStage
from classic_rcnn.runs.tuning_stage import CHECKPOINT
from classic_rcnn.runs.warp_stage import WarpStage
from classic_rcnn.units import duration

#: Raise a stage's version when its code gives another result, so that what was cached is not used.
VERSIONS = {"features": 1, "svms": 1, "regression": 1, "calibration": 1, "evaluation": 1}
#: Stages whose work is mostly on one image at a time.
BY_PATCH = ("proposals", "maps", "features")


class Stages:
    """Ask for any stage's result. What is cached is read; what is not is computed, after all that it needs."""

    def __init__(self, data: Dataset, recipe: Recipe, machine: Machine) -> None:
        if not data.has_objects:
            raise RcnnError("the training images have no boxes")
        self.derived = derive(data, recipe, machine.device.type == "cuda")
        precision = resolve_precision(recipe.features.precision, recipe.features, machine.device)
        self.recipe = recipe = recipe.override(self.derived | {"features.precision": precision})
        self.data, self.machine = data, machine
        self.patches = patches = patches_of(data, recipe)
        self.seconds: dict[str, float] = {}  #: what each stage took when it was computed
        self._results: dict[str, Arrays] = {}

        #: The recipe's stages in order, each with a fingerprint of all that it depends on.
        self.keys: dict[str, str] = {}
        self._computations: dict[str, Callable[[], Arrays]] = {}
        contents = [patch.content for patch in patches]
        search = None if recipe.has_rpn else recipe.proposals
        boxes = fingerprint("proposals", PROPOSALS_VERSION, contents, search, recipe.seed)
        if search:
            self._add("proposals", boxes, self._proposals)
        windows = fingerprint("windows", boxes, len(data.classes), [patch.truth for patch in patches])
        self.network: WarpStage | MapStage | RoiStage
        if recipe.features.method == "pool":
            self.network = MapStage(patches, recipe, machine)
        else:
            kind = WarpStage if recipe.features.method == "warp" else RoiStage
            self.network = kind(patches, recipe, machine, len(data.classes), windows)
        if self.network.key:
            self._add(self.network.name, self.network.key, self.network.compute)

        def add(stage: str, compute: Callable[[], Arrays], *inputs: object) -> None:
            self._add(stage, fingerprint(stage, VERSIONS[stage], self.network.rows_key, windows, *inputs), compute)

        if recipe.classifier == "svm" or recipe.refinement == "ridge":
            add("features", self._features, recipe.features.layer)
        if recipe.classifier == "svm":
            add("svms", self._svms, self.keys["features"], recipe.svm)
        if recipe.refinement == "ridge":
            add("regression", self._regression, recipe.regression)
        if recipe.classifier == "svm":
            judged = [(sample.boxes, sample.difficult) for sample in data]
            regressors = self.keys.get("finetuning" if recipe.refinement == "head" else "regression")
            add("calibration", self._calibration, self.keys["svms"], regressors, recipe.nms, judged)

    @property
    def model_key(self) -> str:
        """A fingerprint of the detector."""
        # The stages' keys cover the successors' settings. Leaving them out keeps every run folder's record valid.
        settings = {
            name: value for name, value in msgspec.structs.asdict(self.recipe).items() if name not in ("roi", "rpn")
        }
        return fingerprint("model", self.keys, settings, self.data.classes)

    def evaluation_key(self, test: Dataset) -> str:
        return fingerprint("evaluation", VERSIONS["evaluation"], self.model_key, described(test))

    def _add(self, stage: str, key: str, compute: Callable[[], Arrays]) -> None:
        self.keys[stage], self._computations[stage] = key, compute

    def result(self, stage: str) -> Arrays:
        """The result of one of the stages in ``keys``, after those before it."""
        for name in self.keys:
            if name not in self._results:
                self._results[name] = self._fetch(name)
            if name == stage:
                return self._results[name]
        raise KeyError(stage)

    def cached(self, stage: str) -> Arrays | None:
        """The stage's result, if the cache holds one that was made with the very network of this run."""
        arrays = self.machine.cache.read(self.keys[stage])
        return arrays if arrays is not None and np.array_equal(arrays["made_with"], self._network_digest) else None

    def compute(self, stage: str) -> Arrays:
        return self._computations[stage]()

    @property
    def _network_digest(self) -> np.ndarray:
        return self._results.get("finetuning", {}).get("network_digest", np.zeros(0, np.uint8))

    def _fetch(self, stage: str) -> Arrays:
        cache, key, started = self.machine.cache, self.keys[stage], time.perf_counter()
        cache.pinned.add(key)
        if (arrays := self.cached(stage)) is None:
            with peak_memory() as peak, advising_on_memory(stage):
                arrays = self.compute(stage)
            seconds = time.perf_counter() - started + float(arrays.get("earlier_seconds", 0))  # before a checkpoint
            cost = {"seconds": np.array(seconds), "memory": np.array(peak.bytes)}
            cache.write(key, arrays := arrays | cost | {"made_with": self._network_digest})
            cache.remove(key + CHECKPOINT)
            say(f"{stage}: done in {duration(float(arrays['seconds']))}")
        else:
            say(f"{stage}: cached")
        self.seconds[stage] = float(arrays["seconds"])
        return arrays

    def prepare(self, stage: str, patches: Sequence[Patch]) -> None:
        """Do a stage's work on each of these patches, into the cache: one of ``BY_PATCH``, or ``detection``."""
        work: Callable[[Patch], object]
        if stage == "proposals":
            work = self.proposals_of
        elif isinstance(self.network, MapStage) and stage == "maps":
            work = self.network.encoder()
        else:
            work = self.store.fill if stage == "features" else self.store.proposals
        self.machine.map(lambda patch: work(patch) is None, patches, stage)

    def _proposals(self) -> Arrays:
        counts = self.machine.map(lambda patch: len(self.proposals_of(patch)), self.patches, "proposals")
        return {"counts": np.array(counts)}

    def _features(self) -> Arrays:
        self.prepare("features", self.patches)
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
        if self.recipe.refinement == "head":
            return Linear.from_arrays(self.result("finetuning"), "regressors")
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
        trained_on = [sample.digest[:16] for sample in self.data]
        return Detector(classes, self.recipe, self.store.extractor, heads, min_score, trained_on)

    def detect(self, detector: Detector, data: Dataset) -> list[Detections]:
        """What ``detector.detect`` finds in each image, by way of the cache if their features fit in it."""
        store, patches = RegionStore(detector.extractor, self.recipe, self.machine.cache), patches_of(data, self.recipe)
        keep = self.has_room_for(data)
        parts = self.machine.stream(
            lambda patch: detector.candidates(store.proposals(patch, keep), patch.view), patches, "detection"
        )
        return [detector.merge(views, sample.image) for sample, views in by_image(patches, parts)]

    def proposals(self, detector: Detector, data: Dataset) -> list[np.ndarray]:
        """The boxes that the detector scores in each image."""
        store, patches = RegionStore(detector.extractor, self.recipe, self.machine.cache), patches_of(data, self.recipe)
        return boxes_by_image(patches, lambda patch: store.boxes(patch, store=False), self.machine)

    def has_room_for(self, data: Dataset) -> bool:
        """Whether the cache can hold these images' features beside the training images'."""
        patches = len(self.patches) + len(patches_of(data, self.recipe))
        return patches * self.network.bytes_a_patch() < self.machine.cache.limit

    @cached_property
    def store(self) -> RegionStore:
        """Region features from the finished network."""
        extractor = self.network.extractor(self.result(self.network.name) if self.network.key else None)
        return RegionStore(extractor, self.recipe, self.machine.cache)

    @property
    def _heads(self) -> HeadStages:
        return HeadStages(self.patches, self.data.classes, self.store, self.recipe, self.machine)


def described(data: Dataset) -> object:
    """All that a data set holds, for a fingerprint."""
    samples = [(str(s.id), s.name, s.digest, s.boxes, s.labels, s.difficult, s.crowd, s.areas) for s in data]
    return samples, data.classes, data.category_ids
