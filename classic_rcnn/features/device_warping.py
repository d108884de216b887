"""Warping on the GPU: images are uploaded once, and a whole batch of crops is cut from them in one go."""

from collections.abc import Iterable

import numpy as np
import torch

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
            self._pixels[start:end] = torch.tensor(image).view(-1, 3)

    def warp(self, which: np.ndarray, placement: Placement, colours: np.ndarray, size: int) -> torch.Tensor:
        """Crops from the images numbered ``which``: ``warping.warp``'s, to within a grey level."""
        table = np.column_stack([*placement, colours, self._starts[which], self.sizes[which, 0]])
        on_device = torch.from_numpy(table).to(self._pixels.device, non_blocking=True)
        source, target, colour, start, stride = on_device.split([4, 4, 3, 1, 1], dim=1)
        left, right, x_share, x_inside = _samples(source[:, 0::2], target[:, 0::2], size)
        above, below, y_share, y_inside = _samples(source[:, 1::2], target[:, 1::2], size)

        def pixels(rows: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
            index = (start + rows * stride)[:, :, None] + columns[:, None, :]
            return self._pixels[index.clamp_(0, len(self._pixels) - 1)].float()

        upper, lower = (
            torch.lerp(pixels(rows, left), pixels(rows, right), x_share[:, None, :, None]) for rows in (above, below)
        )
        crops = torch.lerp(upper, lower, y_share[:, :, None, None]).round_().to(torch.uint8)
        inside = y_inside[:, :, None, None] & x_inside[:, None, :, None]
        return torch.where(inside, crops, colour.to(torch.uint8)[:, None, None, :])


def _samples(source: torch.Tensor, target: torch.Tensor, size: int) -> tuple[torch.Tensor, ...]:
    """Along one axis, for each output pixel: its two neighbours, the second's share, and whether it has any."""
    (first, last), (offset, end) = source.split(1, dim=1), target.split(1, dim=1)
    step = torch.arange(size, device=source.device) - offset
    position = ((step + 0.5) * (last - first) / (end - offset).clamp(min=1) - 0.5).clamp(min=0)
    before = first + position.long()
    inside = (step >= 0) & (step < end - offset)
    return torch.minimum(before, last - 1), torch.minimum(before + 1, last - 1), position.frac(), inside
