"""Stochastic gradient descent with the paper's rules, in a form that can stop and go on."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import nn

from classic_rcnn.arrays import Arrays
from classic_rcnn.errors import RcnnError
from classic_rcnn.features.network import float_arrays, load_arrays, seeded
from classic_rcnn.ops.precision import FLOAT_TYPES
from classic_rcnn.recipe.settings import Finetune, Precision, resolved

NEW_LAYER_RATE = 10


class Sgd:
    def __init__(
        self,
        model: nn.Module,
        layer_rates: Mapping[str, float],
        settings: Finetune,
        precision: Precision,
        seed: int,
        warm_up: int = 0,
        max_gradient: float = 0,
    ) -> None:
        """``layer_rates`` multiply the named layers' rate. Biases learn at twice their layer's, with no weight decay.

        The rate climbs to its full value over the first ``warm_up`` iterations. A gradient longer than
        ``max_gradient`` is cut to that length, unless it is 0.
        """
        self.model, self.settings, self.seed, self.warm_up = model, settings, seed, warm_up
        self.max_gradient = max_gradient
        self.losses: list[float] = []
        self._device, self._dtype = next(model.parameters()).device, FLOAT_TYPES[precision]
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        learning = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        for name, parameter in learning.items():
            layer, _, kind = name.rpartition(".")
            multiple = layer_rates.get(layer, 1) * (2 if kind == "bias" else 1)
            groups.setdefault((multiple, 0.0 if kind == "bias" else settings.weight_decay), []).append(parameter)
        self.optimiser = torch.optim.SGD(
            [{"params": ps, "multiple": multiple, "weight_decay": decay} for (multiple, decay), ps in groups.items()],
            momentum=settings.momentum,
            fused=True,
        )
        # The optimiser would leave these unset if its first step were skipped, as fp16 steps that overflow are.
        for parameter in learning.values() if settings.momentum else ():
            self.optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=precision == "fp16")

    def step(self, loss_of: Callable[..., torch.Tensor], *batch: object) -> None:
        """One iteration on ``loss_of(*batch)``."""
        iteration = len(self.losses)
        full_rate = resolved(self.settings.rate)
        rate = (
            full_rate
            * 0.1 ** (iteration // resolved(self.settings.step))
            * min((iteration + 1) / (self.warm_up + 1), 1)
        )
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["multiple"]
        self.model.train()
        # Dropout is seeded for each iteration, so a resumed run draws what an unbroken one would.
        seed = int(np.random.default_rng([self.seed, iteration]).integers(2**62))
        mixed = torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32)
        with seeded(seed, self._device), torch.enable_grad(), mixed:
            loss = loss_of(*batch)
        if not np.isfinite(value := loss.item()):
            raise RcnnError(
                f"the loss became {value} at iteration {iteration + 1}; the last good checkpoint is kept. "
                f"The usual cause is a rate that is too high: try --set finetune.rate={full_rate / 10:g}"
            )
        self.optimiser.zero_grad()
        self._scaler.scale(loss).backward()
        if self.max_gradient:
            self._scaler.unscale_(self.optimiser)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.max_gradient)
        self._scaler.step(self.optimiser)
        self._scaler.update()
        self.losses.append(value)

    def checkpoint(self) -> Arrays:
        """All that :meth:`restore` needs."""
        arrays = {"losses": np.array(self.losses), "loss_scale": np.array(self._scaler.get_scale())}
        arrays |= float_arrays(self.model, "model")
        for name, parameter in self.model.named_parameters():
            if (momentum := self.optimiser.state[parameter].get("momentum_buffer")) is not None:
                arrays[f"momentum.{name}"] = momentum.cpu().contiguous().numpy()
        return arrays

    def restore(self, checkpoint: Arrays) -> None:
        self.losses = checkpoint["losses"].tolist()
        self._scaler.load_state_dict(self._scaler.state_dict() | {"scale": float(checkpoint["loss_scale"])})
        load_arrays(self.model, checkpoint, "model")
        for name, parameter in self.model.named_parameters():
            if (momentum := checkpoint.get(f"momentum.{name}")) is not None:
                self.optimiser.state[parameter]["momentum_buffer"].copy_(torch.from_numpy(momentum))
