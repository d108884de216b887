"""What the stages that train a network share: pretrained weights, and SGD with checkpoints."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from classic_rcnn.arrays import Arrays
from classic_rcnn.errors import RcnnError
from classic_rcnn.features.network import Network, digest_of_arrays, float_arrays, seeded
from classic_rcnn.model.weights import find_weights, read_weights
from classic_rcnn.ops.precision import best_float
from classic_rcnn.progress import say, track
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.patches import Patch
from classic_rcnn.training.end_to_end import JointModel
from classic_rcnn.training.finetuning import WindowClassifier
from classic_rcnn.training.sgd import NEW_LAYER_RATE, Sgd
from classic_rcnn.training.windows import Images

Kind = TypeVar("Kind", bound=Network)

CHECKPOINT = "-checkpoint"  #: added to the stage's key
CHECKPOINT_EVERY = 15.0  # seconds at least; longer where writing one would take over 2% of the time


def pretrained_network(kind: type[Kind], recipe: Recipe, weights: Path) -> tuple[Kind, list[str]]:
    """The network with the layers that the weights file holds, and the names of those that start new."""
    features, tuned = recipe.features, recipe.finetune.iterations != 0
    with seeded(recipe.seed):
        network = kind.of(recipe, "fc7" if tuned else features.layer)
        new = network.load_pretrained(read_weights(weights))
    loadable = (name for name, _ in network.named_parameters() if name.startswith(("backbone.", "dense.")))
    if all(name.rpartition(".")[0] in new for name in loadable):
        raise RcnnError(f"{weights}: holds no layer of {features.backbone}; set features.backbone to its network")
    if new and not tuned:
        other = ", or use features.layer=pool5" if all(name.startswith("dense.") for name in new) else ""
        raise RcnnError(
            f"{weights}: has no weights for {_plain(new)}, so with finetune.iterations=0 the features of "
            f"{features.layer} would be random. Fine-tune{other}"
        )
    return network, new


class TuningStage:
    name = "finetuning"
    key: str | None  #: of this stage's result; None where there is nothing to compute

    def __init__(self, patches: Sequence[Patch], recipe: Recipe, machine: Machine, classes: int) -> None:
        self.patches, self.recipe, self.machine, self.classes = patches, recipe, machine, classes
        self.weights = find_weights(recipe.features)
        # Fine-tuning follows ``features.precision``, but cannot train in int8.
        self.precision = (
            best_float(machine.device) if recipe.features.precision == "int8" else recipe.features.precision
        )

    @property
    def images(self) -> Images:
        return Images(lambda index: self.patches[index].image(), np.array([patch.view.size for patch in self.patches]))

    def descend(
        self,
        model: WindowClassifier | JointModel,
        new: list[str],
        batches: Callable[[range], Iterable[Iterable[object]]],
        new_rate: float = NEW_LAYER_RATE,
        rates: Mapping[str, float] | None = None,
        **aids: Any,
    ) -> Arrays:
        """The fine-tuned weights, the layers on top and the losses. Goes on from a checkpoint if there is one.

        The network's ``new`` layers, and the model's own, learn at ``new_rate`` times the rate. ``rates`` names other
        layers' multiples, and ``aids`` are for :class:`Sgd`.
        """
        recipe, cache = self.recipe, self.machine.cache
        if new:
            say(f"Not in the weights file, so starting new, at {new_rate:g} times the rate: {_plain(new)}.")
        model.to(self.machine.device).network.backbone.body.to(memory_format=torch.channels_last)
        new_layers = [*dict(model.named_children()).keys() - {"network"}, *(f"network.{name}" for name in new)]
        rates = {**dict.fromkeys(new_layers, new_rate), **(rates or {})}
        sgd = Sgd(model, rates, recipe.finetune, self.precision, recipe.seed, **aids)
        cache.pinned.add(key := f"{self.key}{CHECKPOINT}")
        earlier, started = 0.0, time.monotonic()
        if (checkpoint := cache.read(key)) is not None:
            sgd.restore(checkpoint)
            earlier = float(checkpoint.get("seconds", 0))
            say(f"Fine-tuning goes on from iteration {len(sgd.losses):,}.")

        iterations = range(len(sgd.losses), resolved(recipe.finetune.iterations))
        due = time.monotonic() + CHECKPOINT_EVERY
        for batch in track(batches(iterations), len(iterations), self.name):
            sgd.step(model.loss, *batch)
            if (now := time.monotonic()) > due and _is_finite(model):
                cache.write(key, sgd.checkpoint() | {"seconds": np.array(earlier + now - started)})
                due = time.monotonic() + max(CHECKPOINT_EVERY, 50 * (time.monotonic() - now))
        if not _is_finite(model):
            raise RcnnError("fine-tuning left weights that are not finite; lower finetune.rate")
        weights = float_arrays(model.network, "network")
        # Another thread count, or a GPU, would not give these very weights again: later stages note their digest.
        digest = np.frombuffer(digest_of_arrays(weights).encode(), np.uint8)
        record = {"losses": np.array(sgd.losses), "network_digest": digest, "earlier_seconds": np.array(earlier)}
        return weights | model.heads() | record


def _plain(layers: list[str]) -> str:
    return ", ".join(name.removeprefix("dense.").removeprefix("backbone.body.") for name in layers)


def _is_finite(model: torch.nn.Module) -> bool:
    return all(bool(parameter.detach().sum().isfinite()) for parameter in model.parameters())
