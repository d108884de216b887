"""The one stage of Fast and Faster R-CNN: the network, its two heads and any RPN are trained together."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from classic_rcnn.arrays import Arrays
from classic_rcnn.boxes import as_boxes
from classic_rcnn.features.network import seeded
from classic_rcnn.files import digest_of
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.runs.cache import fingerprint
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.patches import Patch, proposals_of
from classic_rcnn.runs.regions import ENCODING_VERSION
from classic_rcnn.runs.tuning_stage import TuningStage, pretrained_network
from classic_rcnn.successors.extractor import RoiExtractor
from classic_rcnn.successors.network import RoiNetwork
from classic_rcnn.successors.trunk import STRIDE, input_size
from classic_rcnn.training.end_to_end import JointModel, offset_statistics
from classic_rcnn.training.rois import scene_batches

VERSION = 1
_READERS = {"cpu": 1, "cuda": 3}  # of images: a card would wait for them, and a CPU has no core to spare


class RoiStage(TuningStage):
    def __init__(
        self, patches: Sequence[Patch], recipe: Recipe, machine: Machine, classes: int, windows_key: str
    ) -> None:
        """``windows_key`` is a fingerprint of the images, the labels and any selective search."""
        super().__init__(patches, recipe, machine, classes)
        start = (recipe.features.backbone, digest_of(self.weights), recipe.roi, machine.device.type, recipe.seed)
        rpn = (recipe.rpn, recipe.proposals.min_size) if recipe.has_rpn else None
        self.key = fingerprint(self.name, VERSION, start, rpn, windows_key, recipe.finetune, self.precision)
        #: Of the rows that the later stages read.
        self.rows_key = fingerprint("rows", ENCODING_VERSION, self.key, recipe.features.precision, recipe.proposals)

    @cached_property
    def pretrained(self) -> tuple[RoiNetwork, list[str]]:
        return pretrained_network(RoiNetwork, self.recipe, self.weights)

    def compute(self) -> Arrays:
        (network, new), recipe = self.pretrained, self.recipe
        network.backbone.freeze([name.removeprefix("backbone.body.") for name in new])
        truths = [patch.truth for patch in self.patches]
        proposals = [
            as_boxes([]) if recipe.has_rpn else proposals_of(p, recipe, self.machine.cache) for p in self.patches
        ]
        statistics = offset_statistics(proposals, truths, self.classes, recipe.finetune.positive_iou)
        with seeded(recipe.seed):
            model = JointModel(network, *statistics, recipe)
        readers = _READERS[self.machine.device.type]
        batches = partial(
            scene_batches, images=self.images, truths=truths, proposals=proposals, recipe=recipe, workers=readers
        )
        rpn = {name: resolved(recipe.rpn.rate) for name, _ in model.named_modules() if name.startswith("network.rpn")}
        aids = {"warm_up": resolved(recipe.roi.warm_up), "max_gradient": resolved(recipe.roi.max_gradient)}
        return self.descend(model, new, batches, resolved(recipe.roi.head_rate), rpn, **aids)

    def extractor(self, result: Arrays | None) -> RoiExtractor:
        """From this stage's result; or, given none, from the pretrained network."""
        network = self.pretrained[0] if result is None else RoiNetwork.from_arrays(result, self.recipe)
        return RoiExtractor(network, self.recipe, self.machine.device)

    def bytes_a_patch(self) -> float:
        network, size = self.pretrained[0], resolved(self.recipe.roi.size)
        cells = np.mean([np.prod(input_size(patch.view.size, size)) for patch in self.patches]) / STRIDE**2
        return float(cells * 2 * network.pool5_width / network.backbone.grid**2)
