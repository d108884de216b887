"""AlexNet's five convolutions, arranged for a card. It is the same function of the same weights.

A card's matrix units idle on conv1's three input channels. With stride 4, its 11 x 11 kernel is a 3 x 3 kernel on
blocks of 4 x 4 pixels, which have 48. And max pooling may come before the bias and the ReLU, which
then have a quarter of the values to work on.
"""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from classic_rcnn.ops.compiling import CompiledWhenLong

_PADDINGS, _POOLED = (0, 2, 1, 1, 1), (0, 1, 4)


@partial(CompiledWhenLong, dynamic=False)
def alexnet_pool5(pixels: Tensor, mean: Tensor, deviation: Tensor, *parameters: Tensor) -> Tensor:
    """RGB uint8 ``(N, H, W, 3)`` to pool5. ``parameters`` are each convolution's weight and bias in turn."""
    maps = ((pixels - mean) / deviation).to(parameters[0].dtype)
    # Two pixels of padding come first. After the image comes as much as the last whole block needs.
    below, right = (4 * ((side + 5) // 4) - side - 2 for side in pixels.shape[1:3])
    maps = _in_blocks(functional.pad(maps, (0, 0, 2, right, 2, below)))
    first = _in_blocks(functional.pad(parameters[0], (0, 1, 0, 1)).permute(0, 2, 3, 1))
    for number, weight in enumerate([first, *parameters[2::2]]):
        weight = weight.contiguous(memory_format=torch.channels_last)
        maps = functional.conv2d(maps, weight, padding=_PADDINGS[number])
        if number in _POOLED:
            maps = functional.max_pool2d(maps, 3, 2)
        maps = (maps + parameters[2 * number + 1].to(maps.dtype)[:, None, None]).relu()
    return maps


def _in_blocks(values: Tensor) -> Tensor:
    """``(N, 4 h, 4 w, 3)`` to ``(N, 48, h, w)``."""
    blocks = values.unflatten(2, (-1, 4)).unflatten(1, (-1, 4)).transpose(2, 3)
    return blocks.flatten(3).permute(0, 3, 1, 2)
