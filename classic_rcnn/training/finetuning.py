"""Domain-specific fine-tuning (paper, section 2.3): the loop that R-CNN and its successors share."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from classic_rcnn.arrays import Arrays
from classic_rcnn.errors import RcnnError
from classic_rcnn.model.heads import Linear
from classic_rcnn.model.network import digest_of_arrays
from classic_rcnn.model.rcnn import RCNN
from classic_rcnn.ops.compiling import job_of
from classic_rcnn.ops.precision import training_precision
from classic_rcnn.ops.seeding import seeded
from classic_rcnn.progress import say, track
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.training.sgd import Sgd
from classic_rcnn.training.state import Training, plain_names

CHECKPOINT_EVERY = 15.0  # seconds at least; longer where writing one would take over 2% of the time


class Task(nn.Module):
    """The network with a new last layer, of one output for the background and one for each class; and its lessons."""

    model: RCNN
    new_layer_rate: float = 10  #: in multiples of ``finetune.rate``
    warm_up: int = 0
    max_gradient: float = 0

    def __init__(self, model: RCNN, training: Training) -> None:
        super().__init__()
        self.network, self.views, self.recipe, self.jobs = model.network, training.views, training.recipe, training.jobs
        vars(self)["model"] = model  # not as a submodule, or a checkpoint would hold the network twice
        with seeded(training.recipe.seed):
            self.softmax = new_layer(model.network.dense.width, len(training.data.classes) + 1, deviation=0.01)
        #: The rates of layers that learn at neither the usual rate nor that of new layers.
        self.layer_rates: dict[str, float] = {}

    def batches(self, iterations: range) -> Iterable[Sequence[Any]]:
        """The arguments of :meth:`loss` for each iteration. They depend on the seed and the iteration alone."""
        raise NotImplementedError

    def loss(self, *batch: Any) -> Tensor:
        raise NotImplementedError

    def get_ready(self, new_layers: list[str], device: torch.device) -> None:
        self.to(device).train().network.backbone.to_channels_last()

    def heads(self) -> Arrays:
        """What was learned on top of the network."""
        return Linear(self.softmax.weight.detach(), self.softmax.bias.detach()).arrays("classifier")


def new_layer(inputs: int, outputs: int, deviation: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=deviation)
    nn.init.zeros_(layer.bias)
    return layer


def descend(task: Task, new_layers: list[str], training: Training) -> Arrays:
    """The fine-tuned weights, the layers on top, and the losses. It goes on from a checkpoint if there is one."""
    recipe, precision = training.recipe, training_precision(training.recipe.features.precision, training.device)
    if new_layers:
        rate = task.new_layer_rate
        say(f"Not in the weights file, so starting new, at {rate:g} times the rate: {plain_names(new_layers)}.")
    task.get_ready(new_layers, training.device)
    fresh = [*dict(task.named_children()).keys() - {"network"}, *(f"network.{name}" for name in new_layers)]
    rates = dict.fromkeys(fresh, task.new_layer_rate) | task.layer_rates
    sgd = Sgd(task, rates, recipe.finetune, precision, recipe.seed, task.warm_up, task.max_gradient)
    earlier, started = 0.0, time.monotonic()
    if (checkpoint := training.read_checkpoint()) is not None:
        sgd.restore(checkpoint)
        earlier = float(checkpoint["seconds"])
        say(f"Fine-tuning goes on from iteration {sgd.iteration:,}.")

    iterations = range(sgd.iteration, resolved(recipe.finetune.iterations))
    due = time.monotonic() + CHECKPOINT_EVERY
    with job_of(len(iterations)):
        for batch in track(task.batches(iterations), len(iterations), "finetuning"):
            sgd.step(task.loss, *batch)
            if (now := time.monotonic()) > due and _is_finite(task):
                training.write_checkpoint(sgd.checkpoint() | {"seconds": np.array(earlier + now - started)})
                due = time.monotonic() + max(CHECKPOINT_EVERY, 50 * (time.monotonic() - now))
    losses = np.array(sgd.losses)
    if not _is_finite(task):
        raise RcnnError("fine-tuning left weights that are not finite; lower finetune.rate")
    weights = task.network.arrays()
    # Another thread count, or a GPU, would not give these very weights again: later stages note their digest.
    digest = np.frombuffer(digest_of_arrays(weights).encode(), np.uint8)
    return weights | task.heads() | {"losses": losses, "network_digest": digest, "earlier_seconds": np.array(earlier)}


def _is_finite(module: nn.Module) -> bool:
    return bool(torch.stack([parameter.detach().sum() for parameter in module.parameters()]).isfinite().all())
