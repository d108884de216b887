"""Training with a cache around it. Each stage's result is stored under a fingerprint of all that it depends on."""

import re
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from classic_rcnn.arrays import Arrays
from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.views import SampleView, in_whole_images, sample_views
from classic_rcnn.detections import Detections
from classic_rcnn.detector import Detector
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.own_parts import NO_OWN_PARTS, OwnParts
from classic_rcnn.model.proposers import Search
from classic_rcnn.model.rcnn import RCNN
from classic_rcnn.model.tiling import detect_in, proposals_in
from classic_rcnn.model.warped_features import job_on_images
from classic_rcnn.progress import say, track
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.runs import fingerprints
from classic_rcnn.runs.feature_store import FeatureStore, feature_bytes
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.memory import advising_on_memory, peak_memory
from classic_rcnn.runs.search_store import cached_search
from classic_rcnn.training.state import Training
from classic_rcnn.training.train import STAGES, train
from classic_rcnn.units import duration

CHECKPOINT = "-checkpoint"  #: added to the key of a stage that learns by gradient descent


class Stages(Training):
    """What is cached is read; what is not is computed."""

    def __init__(
        self,
        data: Dataset,
        recipe: Recipe,
        machine: Machine,
        own: OwnParts = NO_OWN_PARTS,
        earlier: Training | None = None,
    ) -> None:
        super().__init__(data, recipe, machine.device, machine.jobs, own, earlier)
        self.machine, self.cache = machine, machine.cache
        self.search = partial(cached_search, self.recipe, self.cache) if own.proposer is None else _once(self.search)
        side = self.recipe.warp.size if self.recipe.reads("warp") else 224  # which the usual strides all divide
        self._own_code = "" if own.backbone is None else fingerprints.module_key(own.backbone, side)
        #: A fingerprint for each of the recipe's stages, in order; and one for the rows that the heads read.
        self.keys, self.rows_key = fingerprints.stage_keys(self, self._own_code)
        self.model_key = fingerprints.model_key(self, self.keys)
        self.seconds: dict[str, float] = {}  #: what each stage took when it was computed

    @property
    def own_part_keys(self) -> dict[str, str]:
        """What tells each of a researcher's parts from another."""
        keys = {
            "proposer": self.keys.get("proposals"),
            "backbone": self._own_code,
            "classifier": repr(self.own.classifier),
        }
        return {
            part: re.sub(r" at 0x\w+", "", key)
            for part, key in keys.items()
            if key and getattr(self.own, part) is not None
        }

    def evaluation_key(self, test: Dataset) -> str:
        return fingerprints.evaluation_key(self.model_key, test)

    def result(self, stage: str) -> Arrays:
        """The result of one of the recipe's stages, after those before it."""
        for name in list(self.keys)[: list(self.keys).index(stage)]:
            STAGES[name](self)
        return STAGES[stage](self)

    def detector(self) -> Detector:
        return train(self)

    def remember(self, stage: str, compute: Callable[[], Arrays]) -> Arrays:
        key, started = self.keys[stage], time.perf_counter()
        self.cache.pinned.add(key)
        if (arrays := self.cached(stage)) is None:
            with peak_memory() as peak, advising_on_memory(stage):
                arrays = self.compute(stage, compute)
            seconds = time.perf_counter() - started + float(arrays.get("earlier_seconds", 0))  # before a checkpoint
            arrays |= {"seconds": np.array(seconds), "memory": np.array(peak.bytes), "made_with": self._network_digest}
            if all(isinstance(array, np.ndarray) for array in arrays.values()):  # a researcher's estimators are not
                self.cache.write(key, arrays)
            self.cache.remove(key + CHECKPOINT)
            say(f"{stage}: done in {duration(seconds)}")
        else:
            say(f"{stage}: cached")
        self.seconds[stage] = float(arrays["seconds"])
        return arrays

    def compute(self, stage: str, compute: Callable[[], Arrays]) -> Arrays:
        return compute()

    def cached(self, stage: str) -> Arrays | None:
        """The stage's result, if the cache holds one that was made with the very network of this run."""
        arrays = self.cache.read(self.keys[stage])
        return arrays if arrays is not None and np.array_equal(arrays["made_with"], self._network_digest) else None

    @property
    def _network_digest(self) -> np.ndarray:
        return self.results.get("finetuning", {}).get("network_digest", np.zeros(0, np.uint8))

    def read_checkpoint(self) -> Arrays | None:
        return self.cache.read(self._checkpoint_key)

    def write_checkpoint(self, arrays: Arrays) -> None:
        self.cache.pinned.add(self._checkpoint_key)
        self.cache.write(self._checkpoint_key, arrays)

    @property
    def _checkpoint_key(self) -> str:
        return (self.keys.get("finetuning") or self.keys["localiser"]) + CHECKPOINT

    def store_for(self, model: RCNN, writes: bool = True) -> FeatureStore:
        return FeatureStore(model, self.search, self.cache, self._own_code, writes)

    @cached_property
    def store(self) -> FeatureStore:
        return self.store_for(self.bare_model)

    def with_cache(self, model: RCNN) -> RCNN:
        return self.store.model

    def store_features(self, views: Sequence[SampleView]) -> None:
        if (store := self.store).stored is not None:
            self.map(lambda view: store.fill(InputImage.of_view(view)), views, "features")

    def detect(self, detector: Detector, data: Dataset) -> list[Detections]:
        """What ``detector.detect`` finds in each image, by way of the cache if their features fit in it."""
        model = self.store_for(detector.model, self.has_room_for(data, detector.model)).model
        # A model of format 1 sees 16 bits otherwise than training does, so it shares no cached work with that.
        depth, suffix = detector.depth, "" if detector.depth == "contrast" else detector.depth
        images = (InputImage((s.width, s.height), partial(s.image, depth), content=s.digest + suffix) for s in data)
        found = detect_in(model, images, detector.recipe, None, self.jobs)
        with job_on_images(len(data), self.recipe):
            return [detections for _, detections in track(found, len(data), "detection")]

    def proposals_in(self, detector: Detector, data: Dataset) -> list[np.ndarray]:
        """The boxes that the detector scores in each image."""
        model, views = self.store_for(detector.model, writes=False).model, sample_views(data, self.recipe)
        return in_whole_images(views, proposals_in(model, map(InputImage.of_view, views), self.jobs))

    def has_room_for(self, data: Dataset, model: RCNN) -> bool:
        """Whether the cache can hold these images' features beside the training images'."""
        views = [*self.views, *sample_views(data, self.recipe)]
        return feature_bytes(model, views, self.recipe, self.device) < self.cache.limit


def _once(search: Search) -> Search:
    """A researcher's proposer sees each view once. Its boxes are kept in memory only, since its code may change."""
    found: dict[object, np.ndarray] = {}
    return lambda image: (
        found[image.content] if image.content in found else found.setdefault(image.content, search(image))
    )
