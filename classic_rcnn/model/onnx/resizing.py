"""The first step of an ONNX graph: ``data/resizing.py`` on tensors, in place of OpenCV.

ONNX's own Resize cannot average over areas as OpenCV does, and a model should see the pixels that it was trained on.
Every kind of resizing is a weighted sum of a few neighbouring rows, and then of columns. Only the weights differ.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from classic_rcnn.data.resizing import LONGER_SIDE, STRIDE

_CUBIC = -0.75  # the slope of OpenCV's cubic kernel at a distance of one pixel


class InWholeCells(NamedTuple):
    """``in_whole_cells`` and ``smoothly_resized``: the rule of a frozen backbone, and of the localiser."""

    longer_side: int
    cell: int
    least: int

    def __call__(self, image: Tensor, size: Tensor) -> Tensor:
        target = ((size * (self.longer_side / size.max()) / self.cell).round() * self.cell).clamp(min=self.least)
        return _resized(image, size, target, size.max() > self.longer_side, _cubic)


class ByShorterSide(NamedTuple):
    """``input_size`` and ``resized``: Fast R-CNN's rule."""

    shorter_side: int

    def __call__(self, image: Tensor, size: Tensor) -> Tensor:
        zoom = self.shorter_side * torch.minimum(1 / size.min(), size.new_tensor(LONGER_SIDE) / size.max())
        target = (size * zoom).round().clamp(min=2 * STRIDE)
        return _resized(image, size, target, size[0] > 2 * target[0], _linear)


#: From RGB uint8 ``(H, W, 3)`` and its size, to a network's input. The size is float64, to round as Python does.
Rule = InWholeCells | ByShorterSide


def size_of(array: Tensor) -> Tensor:
    """The width and the height of an ``(h, w, C)`` array."""
    return torch.stack([torch.scalar_tensor(array.shape[n], dtype=torch.float32) for n in (1, 0)])


def _resized(
    image: Tensor, size: Tensor, target: Tensor, averages: Tensor, kernel: Callable[[Tensor], Tensor]
) -> Tensor:
    size, target = size.float(), target.float()
    turned = _resized_rows(image, size[1], target[1], averages, kernel).transpose(0, 1)
    pixels = _resized_rows(turned, size[0], target[0], averages, kernel).transpose(0, 1)
    return pixels.round().clamp(0, 255).to(torch.uint8)


def _resized_rows(
    image: Tensor, before: Tensor, after: Tensor, averages: Tensor, kernel: Callable[[Tensor], Tensor]
) -> Tensor:
    """Each new row is the mean over the old rows that it covers if ``averages``, or else is interpolated."""
    step = before / after
    starts = _range(after)[:, None] * step
    middles = starts + (step - 1) / 2
    first = torch.where(averages, starts.floor(), middles.floor() - 1)
    rows = first + _range(torch.where(averages, step.ceil() + 1, 4))
    covered = (torch.minimum(rows + 1, starts + step) - torch.maximum(rows, starts)).relu() / step
    weights = torch.where(averages, covered, kernel((rows - middles).abs()))
    neighbours = image.flatten(1)[torch.minimum(rows.relu(), before - 1).long()]  # the edge's row is repeated
    return torch.bmm(weights[:, None], neighbours.float()).reshape(rows.shape[0], image.shape[1], 3)


def _range(count: Tensor) -> Tensor:
    return torch.arange(count.long()).float()  # type: ignore[call-overload]


def _linear(distance: Tensor) -> Tensor:
    return (1 - distance).relu()


def _cubic(distance: Tensor) -> Tensor:
    near = ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance**2 + 1
    far = _CUBIC * (distance - 1) * (distance - 2).clamp(max=0) ** 2
    return torch.where(distance <= 1, near, far)
