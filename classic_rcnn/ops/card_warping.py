"""The warp as one gather, for a card: images are uploaded once, and a batch of crops is cut from all of them."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from classic_rcnn.ops.batching import upload
from classic_rcnn.ops.compiling import CompiledWhenLong
from classic_rcnn.ops.warping import Placement


class DeviceImages:
    """Images of any sizes, held end to end in one tensor on a device."""

    def __init__(self, images: Iterable[np.ndarray], sizes: np.ndarray, device: torch.device) -> None:
        """``sizes`` is int ``(images, 2)``: the width and height of each."""
        ends = np.cumsum(sizes.prod(axis=1))
        self.sizes = sizes
        self._starts = ends - sizes.prod(axis=1)
        self._pixels = torch.empty((int(ends[-1]), 3), dtype=torch.uint8, device=device)
        for image, start, end in zip(images, self._starts, ends, strict=True):
            self._pixels[start:end] = upload(image, device).view(-1, 3)

    @property
    def is_compiled(self) -> bool:
        return _gather.is_compiled

    def plan(self, which: np.ndarray, placement: Placement, colours: np.ndarray) -> Tensor:
        """A row for each crop from the images numbered ``which``, on the device, for :meth:`warp`."""
        table = np.column_stack([*placement, colours, self._starts[which], self.sizes[which, 0]])
        return upload(table, self._pixels.device)

    def warp(self, plan: Tensor, size: int) -> Tensor:
        """The crops of ``warping.warp``, to within a grey level."""
        return _gather(self._pixels, plan, size)


@CompiledWhenLong
def _gather(pixels: Tensor, plan: Tensor, size: int) -> Tensor:
    source, target, colour, start, stride = plan.split([4, 4, 3, 1, 1], dim=1)
    left, right, x_share, x_inside = _samples(source[:, 0::2], target[:, 0::2], size)
    above, below, y_share, y_inside = _samples(source[:, 1::2], target[:, 1::2], size)

    def at(rows: Tensor, columns: Tensor) -> Tensor:
        index = (start + rows * stride)[:, :, None] + columns[:, None, :]
        return pixels[index.clamp(0, len(pixels) - 1)].float()

    upper = torch.lerp(at(above, left), at(above, right), x_share[:, None, :, None])
    lower = torch.lerp(at(below, left), at(below, right), x_share[:, None, :, None])
    crops = torch.lerp(upper, lower, y_share[:, :, None, None]).round().to(torch.uint8)
    inside = y_inside[:, :, None, None] & x_inside[:, None, :, None]
    return torch.where(inside, crops, colour.to(torch.uint8)[:, None, None, :])


def _samples(source: Tensor, target: Tensor, size: int) -> tuple[Tensor, ...]:
    """Along one axis, for each output pixel: its two neighbours, the second's share, and whether it has any."""
    (first, last), (offset, end) = source.split(1, dim=1), target.split(1, dim=1)
    step = torch.arange(size, device=source.device) - offset
    position = ((step + 0.5) * (last - first) / (end - offset).clamp(min=1) - 0.5).clamp(min=0)
    before = first + position.long()
    inside = (step >= 0) & (step < end - offset)
    return torch.minimum(before, last - 1), torch.minimum(before + 1, last - 1), position.frac(), inside
