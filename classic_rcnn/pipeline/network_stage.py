"""The network's stages: pretrained weights, fine-tuning with checkpoints, and int8 ranges."""

import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from classic_rcnn.errors import RcnnError
from classic_rcnn.features import int8
from classic_rcnn.features.hardware import auto_takes_int8, best_float
from classic_rcnn.features.network import RegionNetwork, digest_of_arrays, float_arrays, seeded
from classic_rcnn.features.warped import WarpedExtractor, warp_for
from classic_rcnn.features.weights import find_weights, read_weights
from classic_rcnn.files import digest_of
from classic_rcnn.heads import Linear
from classic_rcnn.pipeline.cache import Arrays, fingerprint
from classic_rcnn.pipeline.machine import Machine
from classic_rcnn.pipeline.patches import Patch, proposals_of
from classic_rcnn.pipeline.progress import say, track
from classic_rcnn.pipeline.regions import ENCODING_VERSION
from classic_rcnn.recipe import Recipe
from classic_rcnn.settings import resolved
from classic_rcnn.training.finetuning import WindowClassifier
from classic_rcnn.training.sgd import Sgd
from classic_rcnn.training.windows import Batch, Images, WindowSampler

VERSION = 1
CHECKPOINT = "-checkpoint"  #: added to the stage's key
CHECKPOINT_EVERY = 15.0  # seconds at least; longer where writing one would take over 2% of the time
_RANGE_IMAGES, _RANGE_BOXES = 8, 31
_TYPICAL_BOXES = {"single": 400, "fast": 2200, "quality": 10_000}


def pretrained_network(recipe: Recipe, weights: Path) -> tuple[RegionNetwork, list[str]]:
    """The network with the layers that the weights file holds, and the names of those that start new."""
    features, tuned = recipe.features, recipe.finetune.iterations > 0
    with seeded(recipe.seed):
        network = RegionNetwork(features.backbone, recipe.warp.size, "fc7" if tuned else features.layer)
        new = network.load_pretrained(read_weights(weights))
    if all(name.rpartition(".")[0] in new for name, _ in network.named_parameters()):
        raise RcnnError(f"{weights}: holds no layer of {features.backbone}; set features.backbone to its network")
    names = ", ".join(name.removeprefix("dense.").removeprefix("backbone.body.") for name in new)
    if new and not tuned:
        other = ", or use features.layer=pool5" if all(name.startswith("dense.") for name in new) else ""
        raise RcnnError(
            f"{weights}: has no weights for {names}, so with finetune.iterations=0 the features of "
            f"{features.layer} would be random. Fine-tune{other}"
        )
    if new:
        say(f"Not in the weights file, so starting new, at ten times the rate: {names}.")
    return network, new


class NetworkStage:
    """The network that warped boxes go through. With ``finetune.iterations=0`` there is nothing to compute."""

    name = "finetuning"

    def __init__(
        self, patches: Sequence[Patch], recipe: Recipe, machine: Machine, classes: int, windows_key: str
    ) -> None:
        """``windows_key`` is a fingerprint of the proposals and the labels."""
        self.patches, self.recipe, self.machine, self.classes = patches, recipe, machine, classes
        features, device = recipe.features, machine.device
        self.weights = find_weights(features)
        # Fine-tuning follows ``features.precision``, but cannot train in int8.
        self._precision = best_float(device) if features.precision == "int8" else features.precision
        start = (features.backbone, digest_of(self.weights), recipe.warp, device.type)
        tuning = fingerprint(self.name, VERSION, start, windows_key, recipe.finetune, self._precision)
        #: Of this stage's result, and of the rows that the later stages read.
        self.key = tuning if recipe.finetune.iterations else None
        self.rows_key = fingerprint("rows", ENCODING_VERSION, self.key or start, features.precision)

    @cached_property
    def pretrained(self) -> tuple[RegionNetwork, list[str]]:
        return pretrained_network(self.recipe, self.weights)

    def bytes_a_patch(self) -> float:
        boxes = _TYPICAL_BOXES[self.recipe.proposals.mode]
        return min(resolved(self.recipe.proposals.limit) or boxes, boxes) * self.pretrained[0].pool5_width * 0.55

    def compute(self) -> Arrays:
        """The fine-tuned weights, the softmax layer and the losses. Goes on from a checkpoint if there is one."""
        (network, new), recipe, cache, device = self.pretrained, self.recipe, self.machine.cache, self.machine.device
        with seeded(recipe.seed):
            model = WindowClassifier(network, self.classes).to(device)
        network.backbone.body.to(memory_format=torch.channels_last)
        new_layers = {"softmax", *(f"network.{name}" for name in new)}
        sgd = Sgd(model, new_layers, recipe.finetune, self._precision, recipe.seed)
        cache.pinned.add(key := f"{self.key}{CHECKPOINT}")
        if (checkpoint := cache.read(key)) is not None:
            sgd.restore(checkpoint)
            say(f"Fine-tuning goes on from iteration {len(sgd.losses):,}.")

        iterations = range(len(sgd.losses), recipe.finetune.iterations)
        due = time.monotonic() + CHECKPOINT_EVERY
        for batch in track(self._batches(iterations, network), len(iterations), self.name):
            sgd.step(model.loss, *batch)
            if (now := time.monotonic()) > due and _is_finite(model):
                cache.write(key, sgd.checkpoint())
                due = time.monotonic() + max(CHECKPOINT_EVERY, 50 * (time.monotonic() - now))
        if not _is_finite(model):
            raise RcnnError("fine-tuning left weights that are not finite; lower finetune.rate")
        softmax = Linear(*(parameter.detach().cpu().numpy() for parameter in model.softmax.parameters()))
        weights = float_arrays(network, "network")
        # Another thread count, or a GPU, would not give these very weights again: later stages note their digest.
        digest = np.frombuffer(digest_of_arrays(weights).encode(), np.uint8)
        return weights | softmax.arrays("classifier") | {"losses": np.array(sgd.losses), "network_digest": digest}

    def _batches(self, iterations: range, network: RegionNetwork) -> Iterator[Batch]:
        patches, machine = self.patches, self.machine
        proposals = [proposals_of(patch, self.recipe, machine.cache) for patch in patches]
        sampler = WindowSampler(proposals, [patch.truth for patch in patches], self.recipe)
        images = Images(lambda index: patches[index].image(), np.array([patch.view.size for patch in patches]))
        return sampler.batches(iterations, images, network, machine.device, machine.jobs)

    def extractor(self, result: Arrays) -> WarpedExtractor:
        recipe = self.recipe
        network = RegionNetwork.from_arrays(result, recipe) if self.key else self.pretrained[0]
        # A model that was trained in floats may yet be opened on a machine where ``auto`` means int8.
        needs_ranges = recipe.features.precision == "int8" or auto_takes_int8(recipe.features)
        return WarpedExtractor(network, self._int8_ranges(network) if needs_ranges else {}, recipe, self.machine.device)

    def _int8_ranges(self, network: RegionNetwork) -> int8.Ranges:
        """From a few images, picked by content so that adding others seldom changes them."""

        def crops(patch: Patch) -> torch.Tensor:
            proposals = proposals_of(patch, self.recipe, self.machine.cache)[:_RANGE_BOXES]
            boxes = np.vstack([[0, 0, *patch.view.size], proposals])
            return torch.from_numpy(warp_for(network, patch.image(), boxes, self.recipe.warp))

        chosen = sorted(self.patches, key=lambda patch: patch.content)[:_RANGE_IMAGES]
        return int8.calibrate(network.backbone, map(crops, chosen))


def _is_finite(model: torch.nn.Module) -> bool:
    return all(bool(parameter.detach().sum().isfinite()) for parameter in model.parameters())
