"""8-bit inference on oneDNN's kernels, the ones that torchao compiles quantised models to.

Calling them directly needs no compiler and no warm-up. They are no public interface of torch's, so where
:func:`is_available` finds that they do not work, ``auto`` means floats.

Activations are uint8, over ranges calibrated on training crops. Weights have a scale for each output channel, and stay
within +-64: without VNNI the processor adds pairs of products in 16 bits, which larger weights would overflow. So every
x86 processor computes the same sums.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from classic_rcnn.ops.seeding import seeded

_WEIGHT_LIMIT = 64
_TYPICAL_BATCH, _TYPICAL_ROWS = 16, 256  # what weights are laid out for; other sizes work too

Ranges = Mapping[str, tuple[float, float]]  #: the least and greatest input of each convolution, by its name


def is_available() -> bool:
    """Whether this torch has the kernels, with the arguments that they are given here."""
    try:
        with seeded(0):
            Int8Conv(nn.Conv2d(1, 1, 1), 1.0)(torch.ones(1, 1, 1, 1))
            Int8Linear(nn.Linear(1, 1))(torch.ones(1, 1))
    except (AttributeError, RuntimeError, TypeError):
        return False
    return True


def calibrate(body: nn.Module, run: Callable[[], object]) -> Ranges:
    """Watch the input of each convolution in ``body`` while ``run`` passes some crops through it, in floats."""
    seen: dict[str, np.ndarray] = {}

    def watch(name: str, convolution: nn.Module) -> Any:
        def record(_: nn.Module, inputs: tuple[torch.Tensor]) -> None:
            reach = np.array([-inputs[0].min().item(), inputs[0].max().item()])
            seen[name] = np.maximum(seen.get(name, 0.0), reach)

        return convolution.register_forward_pre_hook(record)

    hooks = [watch(name, layer) for name, layer in body.named_modules() if type(layer) is nn.Conv2d]
    with torch.no_grad():
        run()
    for hook in hooks:
        hook.remove()
    # Ends go to the nearest half power of two, so that a few new images seldom outdate the cached features.
    with np.errstate(divide="ignore"):
        ends = {name: 2 ** (np.round(2 * np.log2(reach)) / 2) for name, reach in seen.items()}
    return {name: (-float(below), max(float(above), 1e-3)) for name, (below, above) in ends.items()}


def quantise(body: nn.Module, ranges: Ranges) -> None:
    """Put int8 convolutions in the place of those in ``body``. Each takes floats, and gives floats."""
    for name, (low, high) in ranges.items():
        step = (high - low) / 255
        body.set_submodule(name, Int8Conv(body.get_submodule(name), step, round(-low / step)))


def fused_chain(chain: nn.Sequential, mean: torch.Tensor, deviation: torch.Tensor, ranges: Ranges) -> nn.Module:
    """A stack of convolution, ReLU and pooling that stays in uint8, from the pixels to its last convolution."""
    steps = [ranges[f"features.{i}"][1] / 255 for i, layer in enumerate(chain) if isinstance(layer, nn.Conv2d)]
    in_and_out = zip([1.0, *steps[1:]], [*steps[1:], None], strict=True)
    layers: list[nn.Module] = [_fold_normalisation(chain[0], mean, deviation)]
    for layer in chain:
        if isinstance(layer, nn.Conv2d):
            step, output_step = next(in_and_out)
            layers.append(Int8Conv(layer, step, relu=True, output_step=output_step))
        elif isinstance(layer, nn.MaxPool2d):
            layers.append(_MaxPool(layer))
    return nn.Sequential(*layers)


def _fold_normalisation(first: Any, mean: torch.Tensor, deviation: torch.Tensor) -> nn.Module:
    """Make the first convolution take raw pixels, and return the layer that pads them with the mean for it."""
    # The mean must be taken off with the weights as they will be rounded, or their error multiplies it.
    levels, scales = _weight_levels(first.weight / deviation[:, None, None])
    first.weight.data = levels * scales[:, None, None, None]
    first.bias.data = first.bias.data - (first.weight.data * mean[:, None, None]).sum(dim=(1, 2, 3))
    border, first.padding = first.padding[0], (0, 0)
    return _MeanBorder(border, mean.round().to(torch.uint8))


class _MeanBorder(nn.Module):
    def __init__(self, border: int, colour: torch.Tensor) -> None:
        super().__init__()
        self.border, self.colour = border, colour

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        count, size, border = len(pixels), pixels.shape[1], self.border
        padded = self.colour.repeat(size + 2 * border, 1).repeat(count, size + 2 * border, 1, 1)
        padded.numpy()[:, border : border + size, border : border + size] = pixels.numpy()
        return padded.permute(0, 3, 1, 2)


class _MaxPool(nn.Module):
    """Max pooling by strided views, since torch's own does not take uint8 maps of this size."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.kernel, self.stride = layer.kernel_size, layer.stride

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        for axis in (2, 3):
            first, *others = maps.unfold(axis, self.kernel, self.stride).unbind(-1)
            maps = first
            for other in others:
                maps = torch.maximum(maps, other)
        return maps


class Int8Conv(nn.Module):
    """A convolution whose input is ``step * (level - zero)``. It takes those levels, or floats to round to them.

    It returns levels of ``output_step``, or floats where that is None.
    """

    def __init__(
        self, layer: Any, step: float, zero: int = 0, *, relu: bool = False, output_step: float | None = None
    ) -> None:
        super().__init__()
        self.step, self.zero = step, zero
        self._levels, self._scales = _weight_levels(layer.weight)
        self._geometry = (list(layer.stride), list(layer.padding), list(layer.dilation), layer.groups)
        bias = None if layer.bias is None else layer.bias.detach()
        output = (1.0, 0, torch.float32) if output_step is None else (output_step, 0, None)
        zeros = torch.zeros(len(self._scales), dtype=torch.int64)
        self._arguments = (self._scales, zeros, bias, *self._geometry, *output, "relu" if relu else "none", [], "")
        self._packed: torch.Tensor | None = None

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        if maps.is_floating_point():
            maps = (maps / self.step).add_(self.zero + 0.5).clamp_(0, 255).to(torch.uint8)
        if self._packed is None:  # weights that were packed without the input's shape are packed again at each call
            shape = [_TYPICAL_BATCH, *maps.shape[1:]]
            prepack = torch.ops.onednn.qconv_prepack
            self._packed = prepack(self._levels, self._scales, self.step, self.zero, *self._geometry, shape)
        return torch.ops.onednn.qconv_pointwise(maps, self.step, self.zero, self._packed, *self._arguments)


class Int8Linear(nn.Module):
    """A dense layer for inputs that follow a ReLU. Each row is rounded on its own scale, so needs no range."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        levels, scales = _weight_levels(layer.weight)
        self.bias = layer.bias.detach()
        zeros = torch.zeros(len(scales), dtype=torch.int64)
        self.weights = (torch.ops.onednn.qlinear_prepack(levels, [_TYPICAL_ROWS, levels.shape[1]]), scales, zeros, None)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        step = rows.amax(dim=1, keepdim=True).clamp_(min=1e-20) / 255
        levels = (rows / step).add_(0.5).to(torch.uint8)
        sums = torch.ops.onednn.qlinear_pointwise(levels, 1.0, 0, *self.weights, 1.0, 0, torch.float32, "none", [], "")
        return sums.mul_(step).add_(self.bias)


def _weight_levels(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The weights as int8 levels, and each output channel's scale."""
    rows = weight.detach().flatten(1)
    scales = rows.abs().amax(dim=1).clamp_(min=1e-12) / _WEIGHT_LIMIT
    exact = rows / scales[:, None]
    levels = exact.round()
    if weight.ndim == 4:
        # Maps are smooth, so what matters most in a kernel is its sum. To keep that, round the other way the
        # few weights that lose least by it. On AlexNet this takes a third off the error in pool5.
        errors = (exact - levels).view(*weight.shape[:2], -1)
        missing = errors.sum(dim=2, keepdim=True).round()
        rank = (errors * missing.sign()).argsort(dim=2, descending=True, stable=True).argsort(dim=2)
        levels += (missing.sign() * (rank < missing.abs())).flatten(1)
    return levels.clamp_(-_WEIGHT_LIMIT, _WEIGHT_LIMIT).to(torch.int8).view(weight.shape), scales
