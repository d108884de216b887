"""Muon (Jordan et al., 2024), the optimiser that pretrains the localiser's hidden layers in fewer steps than AdamW.

torch's own works in bf16, which is ten times slower than fp32 on many processors, and takes no convolutions.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_FLOOR = 4e-6  # directions with less than this share of a step's energy are noise, and are not raised to full length


class Muon(torch.optim.Optimizer):
    """Momentum, with each layer's step made orthogonal, so that its rare directions move as far as its common ones."""

    def __init__(self, weights: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                step = orthogonal(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
                length = 0.2 * max(step.shape) ** 0.5  # which matches AdamW's, so the two can share a rate
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(step.reshape(weight.shape), alpha=group["lr"] * length)


def orthogonal(matrix: Tensor) -> Tensor:
    """The matrix with all its singular values set to 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonal(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    energies, directions = torch.linalg.eigh(matrix @ matrix.T)
    return (directions * (energies.relu() + _FLOOR).rsqrt()) @ directions.T @ matrix
