"""The stage of the network that warped boxes go through: fine-tuning, and int8 ranges."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch

from classic_rcnn.arrays import Arrays
from classic_rcnn.features.network import RegionNetwork, seeded
from classic_rcnn.features.warped import WarpedExtractor, warp_for
from classic_rcnn.files import digest_of
from classic_rcnn.ops import int8
from classic_rcnn.ops.precision import auto_takes_int8
from classic_rcnn.proposals.for_recipe import typical_count
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.runs.cache import fingerprint
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.patches import Patch, proposals_of
from classic_rcnn.runs.regions import ENCODING_VERSION
from classic_rcnn.runs.tuning_stage import TuningStage, pretrained_network
from classic_rcnn.training.finetuning import WindowClassifier
from classic_rcnn.training.windows import Batch, WindowSampler

VERSION = 1
_RANGE_IMAGES, _RANGE_BOXES = 8, 31


class WarpStage(TuningStage):
    """With ``finetune.iterations=0`` there is nothing to compute."""

    def __init__(
        self, patches: Sequence[Patch], recipe: Recipe, machine: Machine, classes: int, windows_key: str
    ) -> None:
        """``windows_key`` is a fingerprint of the proposals and the labels."""
        super().__init__(patches, recipe, machine, classes)
        start = (recipe.features.backbone, digest_of(self.weights), recipe.warp, machine.device.type)
        tuning = fingerprint(self.name, VERSION, start, windows_key, recipe.finetune, self.precision)
        self.key = tuning if recipe.finetune.iterations else None
        #: Of the rows that the later stages read.
        self.rows_key = fingerprint("rows", ENCODING_VERSION, self.key or start, recipe.features.precision)

    @cached_property
    def pretrained(self) -> tuple[RegionNetwork, list[str]]:
        return pretrained_network(RegionNetwork, self.recipe, self.weights)

    def compute(self) -> Arrays:
        (network, new), patches, machine = self.pretrained, self.patches, self.machine
        with seeded(self.recipe.seed):
            model = WindowClassifier(network, self.classes)

        def batches(iterations: range) -> Iterator[Batch]:
            proposals = [proposals_of(patch, self.recipe, machine.cache) for patch in patches]
            sampler = WindowSampler(proposals, [patch.truth for patch in patches], self.recipe)
            return sampler.batches(iterations, self.images, network, machine.device, machine.jobs)

        return self.descend(model, new, batches)

    def extractor(self, result: Arrays | None) -> WarpedExtractor:
        """From this stage's result; or, given none, from the pretrained network."""
        recipe = self.recipe
        network = self.pretrained[0] if result is None else RegionNetwork.from_arrays(result, recipe)
        # A model that was trained in floats may yet be opened on a machine where ``auto`` means int8.
        needs_ranges = recipe.features.precision == "int8" or auto_takes_int8(recipe.features)
        return WarpedExtractor(network, self._int8_ranges(network) if needs_ranges else {}, recipe, self.machine.device)

    def bytes_a_patch(self) -> float:
        return typical_count(self.recipe) * self.pretrained[0].pool5_width * 0.55

    def _int8_ranges(self, network: RegionNetwork) -> int8.Ranges:
        """From a few images, picked by content so that adding others seldom changes them."""

        def crops(patch: Patch) -> torch.Tensor:
            proposals = proposals_of(patch, self.recipe, self.machine.cache)[:_RANGE_BOXES]
            boxes = np.vstack([[0, 0, *patch.view.size], proposals])
            return torch.from_numpy(warp_for(network, patch.image(), boxes, self.recipe.warp))

        chosen = sorted(self.patches, key=lambda patch: patch.content)[:_RANGE_IMAGES]
        return int8.calibrate(network.backbone, map(crops, chosen))
