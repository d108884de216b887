"""A copy of a network that is made for speed, in the recipe's precision. The network itself stays in float."""

import copy
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from classic_rcnn.features.network import Network
from classic_rcnn.ops import int8
from classic_rcnn.ops.precision import FLOAT_TYPES, best_float
from classic_rcnn.recipe.settings import Precision
from classic_rcnn.threads import Item, stream

Copied = TypeVar("Copied", bound=Network)

_DENSE_BATCH = {"cpu": 256, "cuda": 1024}  # rows


class FastNetwork(Generic[Copied]):
    def __init__(
        self, network: Copied, precision: Precision, device: torch.device, ranges: int8.Ranges | None = None
    ) -> None:
        """In int8, the convolutions need ``ranges``. Without any they run in the device's best float."""
        self.device, self.network = device, copy.deepcopy(network).eval().requires_grad_(False).to(device)
        fast, in_int8 = self.network, precision == "int8"
        self.batch = _DENSE_BATCH[device.type]
        _fold_batch_norms(fast)
        #: Of the convolutions, unless they are in int8.
        self.dtype = FLOAT_TYPES[best_float(device) if in_int8 else precision]
        self._dense_dtype = torch.float32 if in_int8 else self.dtype
        if in_int8 and fast.backbone.chain is not None:
            fast.dense = nn.ModuleDict({name: int8.Int8Linear(layer) for name, layer in fast.dense.items()})
        fast.dense.to(self._dense_dtype)
        if in_int8 and ranges is not None:
            fast.add_module("backbone", int8.quantise(fast.backbone, ranges))
        else:
            others = (part for name, part in fast.named_children() if name not in ("backbone", "dense"))
            for part in (fast.backbone.body, *others):
                part.to(self.dtype).to(memory_format=torch.channels_last)

    def each(self, function: Callable[[Item], torch.Tensor], batches: Iterable[Item]) -> list[torch.Tensor]:
        """A CPU's threads share the batches out; a card takes them in turn."""
        if self.device.type == "cpu":
            return list(stream(function, batches, torch.get_num_threads()))
        return list(map(function, batches))

    def dense(self, pool5: torch.Tensor) -> torch.Tensor:
        """One batch through the dense layers, to float32 on the device."""
        if len(pool5) == 0:
            return torch.zeros((0, self.network.top_width), device=self.device)
        return self.network.top(pool5.to(self.device, self._dense_dtype)).float()

    def top(self, pool5: np.ndarray) -> np.ndarray:
        """Any number of rows through the dense layers, if there are any."""
        if not self.network.dense:
            return pool5
        return torch.cat(self.each(self.dense, torch.from_numpy(pool5).split(self.batch))).cpu().numpy()


def _fold_batch_norms(network: nn.Module) -> None:
    """Merge each ``bnN`` of a ResNet into the ``convN`` before it."""
    for parent in list(network.modules()):
        for (name, layer), (next_name, norm) in pairwise(list(parent.named_children())):
            paired = name.startswith("conv") and next_name == name.replace("conv", "bn")
            if paired and type(layer) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                parent.add_module(name, fuse_conv_bn_eval(layer, norm))
                parent.add_module(next_name, nn.Identity())
