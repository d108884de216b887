"""The network's stages: pretrained weights, fine-tuning with checkpoints, and int8 ranges."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from classic_rcnn.errors import RcnnError
from classic_rcnn.features import int8
from classic_rcnn.features.hardware import best_float
from classic_rcnn.features.network import RegionNetwork, float_arrays, seeded
from classic_rcnn.features.warped import warp_for
from classic_rcnn.features.weights import read_weights
from classic_rcnn.heads import Linear
from classic_rcnn.pipeline.cache import Arrays
from classic_rcnn.pipeline.machine import Machine
from classic_rcnn.pipeline.patches import Patch, proposals_of
from classic_rcnn.pipeline.progress import say, track
from classic_rcnn.recipe import Recipe
from classic_rcnn.settings import Precision
from classic_rcnn.training.finetuning import WindowClassifier
from classic_rcnn.training.sgd import Sgd
from classic_rcnn.training.windows import Images, WindowSampler

CHECKPOINT_EVERY = 15.0  # seconds at least; longer where writing one would take over 2% of the time
_RANGE_IMAGES, _RANGE_BOXES = 8, 32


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


def training_precision(recipe: Recipe, device: torch.device) -> Precision:
    """Fine-tuning follows ``features.precision``, but cannot train in int8."""
    return best_float(device) if recipe.features.precision == "int8" else recipe.features.precision


def finetune(
    start: tuple[RegionNetwork, list[str]],
    patches: Sequence[Patch],
    classes: int,
    recipe: Recipe,
    machine: Machine,
    key: str,
) -> Arrays:
    """The fine-tuned weights, the softmax layer and the losses. Goes on from the checkpoint ``key``, if any."""
    (network, new), cache, device = start, machine.cache, machine.device
    with seeded(recipe.seed):
        model = WindowClassifier(network, classes).to(device, memory_format=torch.channels_last)
    new_layers = {"softmax", *(f"network.{name}" for name in new)}
    sgd = Sgd(model, new_layers, recipe.finetune, training_precision(recipe, device), recipe.seed)
    if (checkpoint := cache.read(key)) is not None:
        sgd.restore(checkpoint)
        say(f"Fine-tuning goes on from iteration {len(sgd.losses):,}.")

    sampler = WindowSampler([proposals_of(p, recipe, cache) for p in patches], [p.truth for p in patches], recipe)
    images = Images(lambda index: patches[index].image(), np.array([patch.view.size for patch in patches]))
    iterations = range(len(sgd.losses), recipe.finetune.iterations)
    due = time.monotonic() + CHECKPOINT_EVERY
    for batch in track(
        sampler.batches(iterations, images, network, device, machine.jobs), len(iterations), "finetuning"
    ):
        sgd.step(model.loss, *batch)
        if (now := time.monotonic()) > due and _is_finite(model):
            cache.write(key, sgd.checkpoint())
            due = time.monotonic() + max(CHECKPOINT_EVERY, 50 * (time.monotonic() - now))
    if not _is_finite(model):
        raise RcnnError("fine-tuning left weights that are not finite; lower finetune.rate")
    softmax = Linear(*(parameter.detach().cpu().numpy() for parameter in model.softmax.parameters()))
    return float_arrays(network, "network") | softmax.arrays("classifier") | {"losses": np.array(sgd.losses)}


def int8_ranges(network: RegionNetwork, patches: Sequence[Patch], recipe: Recipe, machine: Machine) -> int8.Ranges:
    """Ranges from a few images, picked by content so that adding others seldom changes them."""

    def crops(patch: Patch) -> torch.Tensor:
        boxes = np.vstack([[0, 0, *patch.view.size], proposals_of(patch, recipe, machine.cache)[: _RANGE_BOXES - 1]])
        return torch.from_numpy(warp_for(network, patch.image(), boxes, recipe.warp))

    chosen = sorted(patches, key=lambda patch: patch.content)[:_RANGE_IMAGES]
    return int8.calibrate(network.backbone, map(crops, chosen))


def _is_finite(model: torch.nn.Module) -> bool:
    return all(bool(parameter.detach().sum().isfinite()) for parameter in model.parameters())
