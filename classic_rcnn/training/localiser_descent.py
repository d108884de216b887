"""Gradient descent for the localiser, which pretraining and tuning share. It can stop and go on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from classic_rcnn.arrays import Arrays
from classic_rcnn.data.views import SampleView
from classic_rcnn.errors import RcnnError
from classic_rcnn.model.localiser import Localiser
from classic_rcnn.model.network import float_arrays, load_arrays
from classic_rcnn.ops.batching import upload
from classic_rcnn.threads import worker_pool
from classic_rcnn.training.augmenting import Lesson, augmented
from classic_rcnn.training.localiser_loss import image_loss

WEIGHT_DECAY = 0.05
_WARM_UP, _LAST_RATE = 0.04, 0.02  # shares of the iterations, and of the full rate
_MAX_GRADIENT = 5.0


@dataclass
class Descent:
    localiser: Localiser
    optimisers: Sequence[torch.optim.Optimizer]
    views: Sequence[SampleView]
    lesson_of: Callable[[SampleView], Lesson]
    iterations: int
    batch: int
    seed: int = 0
    in_bf16: bool = False
    losses: list[float] = field(default_factory=list)  #: one for each iteration so far

    def __post_init__(self) -> None:
        self.localiser.to(memory_format=torch.channels_last).train().requires_grad_()
        self._parameters = list(self.localiser.parameters())
        self._rates = [(group, group["lr"]) for optimiser in self.optimisers for group in optimiser.param_groups]

    def run(self, jobs: int) -> Iterator[float]:
        """Each remaining iteration's loss. A thread takes one image at a time, so ``jobs`` cannot change the result."""
        with worker_pool(jobs) as pool:
            each: Callable[..., Iterator] = (
                map if self._parameters[0].is_cuda else pool.map
            )  # a card takes them in turn
            while (iteration := len(self.losses)) < self.iterations:
                turns = range(iteration * self.batch, (iteration + 1) * self.batch)
                objects = max(sum(len(self._view(turn).truth.boxes) for turn in turns), self.batch)
                results = each(self._gradient, turns, [objects] * self.batch)
                loss, total = next(results)
                for share, gradient in results:
                    loss += share
                    for summed, part in zip(total, gradient, strict=True):
                        summed += part
                if not np.isfinite(loss):
                    raise RcnnError(f"the localiser's loss became {loss} at iteration {iteration + 1}; lower its rate")
                list(each(self._step, [total], [iteration / self.iterations]))  # on one thread too
                self.losses.append(loss)
                yield loss

    def _view(self, turn: int) -> SampleView:
        epoch, place = divmod(turn, len(self.views))
        return self.views[_order(self.seed, epoch, len(self.views))[place]]

    def _gradient(self, turn: int, objects: int) -> tuple[float, Sequence[Tensor]]:
        rng = np.random.default_rng([self.seed, 1, turn])
        cells, pixels, truth = augmented(self.lesson_of(self._view(turn)), rng)
        with torch.enable_grad(), torch.autocast(cells.device.type, torch.bfloat16, enabled=self.in_bf16):
            [located] = self.localiser(cells[None], upload(pixels, cells.device)[None])
            loss = image_loss(self.localiser, located, truth, rng) / objects
        return loss.item(), torch.autograd.grad(loss, self._parameters, materialize_grads=True)

    def _step(self, gradient: Sequence[Tensor], done: float) -> None:
        """The rate climbs at first, and then falls in a straight line to almost nothing."""
        for parameter, part in zip(self._parameters, gradient, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(part)  # a fused optimiser needs the two laid out alike
        torch.nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT)
        for group, rate in self._rates:
            group["lr"] = rate * min((done + 1 / self.iterations) / _WARM_UP, 1) * (1 - (1 - _LAST_RATE) * done)
        for optimiser in self.optimisers:
            optimiser.step()

    def checkpoint(self) -> Arrays:
        """All that :meth:`restore` needs."""
        arrays = float_arrays(self.localiser, "localiser") | {"losses": np.array(self.losses)}
        for number, optimiser in enumerate(self.optimisers):
            for place, state in optimiser.state_dict()["state"].items():
                arrays |= {f"state.{number}.{place}.{name}": value.cpu().numpy() for name, value in state.items()}
        return arrays

    def restore(self, checkpoint: Arrays) -> None:
        self.losses = checkpoint["losses"].tolist()
        with torch.no_grad():
            load_arrays(self.localiser, checkpoint, "localiser")
        for key in (key for key in checkpoint if key.startswith("state.")):
            _, number, place, name = key.split(".")
            optimiser, value = self.optimisers[int(number)], torch.tensor(checkpoint[key])
            parameter = [one for group in optimiser.param_groups for one in group["params"]][int(place)]
            like = torch.empty_like(parameter) if value.shape == parameter.shape else parameter.new_empty(value.shape)
            optimiser.state[parameter][name] = like.copy_(value)


@lru_cache(maxsize=4)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)
