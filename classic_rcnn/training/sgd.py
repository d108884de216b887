"""Stochastic gradient descent with the paper's rules, in a form that can stop and go on."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from classic_rcnn.arrays import Arrays
from classic_rcnn.errors import RcnnError
from classic_rcnn.model.network import float_arrays, load_arrays
from classic_rcnn.ops.batching import BatchSize
from classic_rcnn.ops.precision import FLOAT_TYPES
from classic_rcnn.ops.seeding import seeded
from classic_rcnn.recipe.settings import Finetune, Precision, resolved

_LOSSES_UNREAD = {"cpu": 1, "cuda": 50}  # reading a loss makes the host wait for the card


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
        self._losses: list[float] = []
        self._unread: list[torch.Tensor] = []
        self._piece: BatchSize | None = None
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

    @property
    def iteration(self) -> int:
        return len(self._losses) + len(self._unread)

    @property
    def losses(self) -> list[float]:
        """One for each iteration so far."""
        self._read_losses()
        return self._losses

    def _read_losses(self) -> None:
        if self._unread:
            values, self._unread = torch.stack(self._unread).tolist(), []
            for value in values:
                if not np.isfinite(value):
                    raise RcnnError(
                        f"the loss became {value} at iteration {len(self._losses) + 1}; the last good checkpoint is "
                        "kept. The usual cause is a rate that is too high: "
                        f"try --set finetune.rate={resolved(self.settings.rate) / 10:g}"
                    )
                self._losses.append(value)

    def step(self, loss_of: Callable[..., torch.Tensor], *batch: Any) -> None:
        """One iteration on ``loss_of(*batch)``, a mean over the items that each member of ``batch`` has a row for."""
        iteration = self.iteration
        rate = resolved(self.settings.rate) * 0.1 ** (iteration // resolved(self.settings.step))
        rate *= min((iteration + 1) / (self.warm_up + 1), 1)
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["multiple"]
        self._piece = self._piece or BatchSize(len(batch[0]))
        self._unread.append(self._piece.retrying(lambda: self._gradient(loss_of, batch)))
        if len(self._unread) >= _LOSSES_UNREAD[self._device.type]:
            self._read_losses()
        if self.max_gradient:
            self._scaler.unscale_(self.optimiser)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.max_gradient)
        self._scaler.step(self.optimiser)
        self._scaler.update()

    def _gradient(self, loss_of: Callable[..., torch.Tensor], batch: tuple[Any, ...]) -> torch.Tensor:
        """Returns the loss. Where the card's memory is short, the batch goes in pieces, whose gradients add up."""
        assert self._piece is not None
        self.optimiser.zero_grad()
        # Dropout and sampling are seeded for each iteration, so a resumed run draws what an unbroken one would.
        seed = int(np.random.default_rng([self.seed, self.iteration]).integers(2**62))
        shares = []
        with seeded(seed, self._device), torch.enable_grad():
            for start in range(0, len(batch[0]), self._piece.count):
                piece = [member[start : start + self._piece.count] for member in batch]
                with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
                    loss = loss_of(*piece) * (len(piece[0]) / len(batch[0]))
                self._scaler.scale(loss).backward()
                shares.append(loss.detach())
        return sum(shares[1:], shares[0])

    def checkpoint(self) -> Arrays:
        """All that :meth:`restore` needs."""
        arrays = {"losses": np.array(self.losses), "loss_scale": np.array(self._scaler.get_scale())}
        arrays |= float_arrays(self.model, "model")
        for name, parameter in self.model.named_parameters():
            if (momentum := self.optimiser.state[parameter].get("momentum_buffer")) is not None:
                arrays[f"momentum.{name}"] = momentum.cpu().contiguous().numpy()
        return arrays

    def restore(self, checkpoint: Arrays) -> None:
        self._losses = checkpoint["losses"].tolist()
        self._scaler.load_state_dict(self._scaler.state_dict() | {"scale": float(checkpoint["loss_scale"])})
        load_arrays(self.model, checkpoint, "model")
        for name, parameter in self.model.named_parameters():
            if (momentum := checkpoint.get(f"momentum.{name}")) is not None:
                self.optimiser.state[parameter]["momentum_buffer"].copy_(torch.from_numpy(momentum))
