"""RoI pooling: a grid is laid on each box of a feature map, and each bin becomes one value for each channel.

``max`` is Fast R-CNN's, on whole cells. ``align`` is RoIAlign, the mean of four bilinear samples in each bin.
``mean`` is the limit of RoIAlign for infinitely many samples, with the map taken as zero beyond its edges.
"""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from classic_rcnn.ops import roi_kernels

Mode = Literal["max", "align", "mean"]


def roi_pool(feature_map: Tensor, boxes: Tensor, grid: int, mode: Mode, out: Tensor | None = None) -> Tensor:
    """A row for each box, from a float32 ``(h, w, C)`` map and boxes that are measured in its cells.

    A row is ``(C, grid, grid)`` flattened, as fc6 was published; for ``mean`` it is ``(grid, grid, C)``.
    The rows are written into ``out`` if that is given.
    """
    if mode == "align" or feature_map.is_cuda or feature_map.requires_grad or torch.jit.is_tracing():
        rows = _on_tensors(feature_map, boxes, grid, mode)
        return rows if out is None else out.copy_(rows)
    if out is None:
        out = torch.from_numpy(np.empty((len(boxes), grid * grid * feature_map.shape[2]), np.float32))
    kernel = roi_kernels.max_pool if mode == "max" else roi_kernels.mean_pool
    kernel(feature_map.contiguous().numpy(), boxes.contiguous().numpy(), grid, out.numpy())
    return out


def _on_tensors(feature_map: Tensor, boxes: Tensor, grid: int, mode: Mode) -> Tensor:
    if mode == "mean":
        down = _bin_weights(boxes[:, 1], boxes[:, 3], grid, feature_map.shape[0])
        across = _bin_weights(boxes[:, 0], boxes[:, 2], grid, feature_map.shape[1])
        return (across[:, None] @ torch.einsum("niy,yxc->nixc", down, feature_map)).flatten(1)
    from torchvision import ops

    maps = feature_map.permute(2, 0, 1)[None]
    with torch.autocast(maps.device.type, enabled=False):
        pooled = ops.roi_pool(maps, [boxes], grid) if mode == "max" else ops.roi_align(maps, [boxes], grid, 1, 2, True)
    return pooled.flatten(1)


def _bin_weights(start: Tensor, end: Tensor, grid: int, cells: int) -> Tensor:
    """``(N, grid, cells)``: along one axis, each cell's share of the mean over each bin.

    Linear interpolation spreads a cell's value as a tent over two cells' width. Its share is the area in the bin.
    """
    width = ((end - start) / grid)[:, None, None]
    edges = start[:, None, None] + width * torch.arange(grid + 1, device=start.device)[:, None]
    past_centre = (edges - torch.arange(cells, device=start.device) - 0.5).clamp(-1, 1)
    return (past_centre * (1 - past_centre.abs() / 2)).diff(dim=1) / width.clamp(min=1e-4)
