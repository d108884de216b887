"""The convolutional layers of a backbone: AlexNet, a model of timm's, or a researcher's own module."""

import copy
import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from classic_rcnn.errors import RcnnError
from classic_rcnn.model.weights import timm_name
from classic_rcnn.ops import int8
from classic_rcnn.ops.card_alexnet import alexnet_pool5

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_LAST_MAP = {"indices": 1, "norm": True, "intermediates_only": True}


class ConvNet(nn.Module):
    """RGB uint8 ``(N, H, W, 3)`` to a feature map ``(N, C, h, w)``. ``body`` has the published weights' keys."""

    mean: Tensor
    deviation: Tensor
    stride = 32  #: pixels from one cell of the map to the next
    least_input = 64  #: the shortest side of an image that gives a map

    def __init__(self, body: nn.Module, statistics: Mapping[str, Any] = _IMAGENET) -> None:
        super().__init__()
        self.body: Any = body
        self.dtype = torch.float32
        self.register_buffer("mean", 255 * torch.tensor(statistics["mean"]), persistent=False)
        self.register_buffer("deviation", 255 * torch.tensor(statistics["std"]), persistent=False)
        self.mean_colour: Sequence[int] = self.mean.round().int().tolist()

    def normalised(self, pixels: Tensor) -> Tensor:
        mean, deviation = self.mean[:, None, None], self.deviation[:, None, None]
        return pixels.permute(0, 3, 1, 2).float().sub_(mean).div_(deviation).to(self.dtype)

    def map_and_scene(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The map, and an ``(N, C)`` summary of each image: a transformer's class token, else the map's mean."""
        maps = self(pixels)
        return maps, maps.mean(dim=(2, 3))

    def map_shape(self, side: int) -> tuple[int, ...]:
        """``(C, h, w)``, for a square image."""
        with torch.no_grad():
            return tuple(self.eval()(torch.zeros((1, side, side, 3), dtype=torch.uint8)).shape[1:])

    def load_pretrained(self, weights: Mapping[str, Tensor]) -> list[str]:
        """Take every tensor that fits, and return the names of the layers that stay new."""
        own = self.body.state_dict()
        fitting = {key: weights[key] for key in own if key in weights and weights[key].shape == own[key].shape}
        self.body.load_state_dict(fitting, strict=False)
        return list({key.rpartition(".")[0]: 0 for key, _ in self.body.named_parameters() if key not in fitting})

    def to_channels_last(self) -> None:
        self.body.to(memory_format=torch.channels_last)

    def accelerate(self, dtype: torch.dtype) -> None:
        """Give up learning for speed, in this floating-point type."""
        self.dtype = dtype
        self.body.to(dtype)
        self.to_channels_last()

    def quantise(self, ranges: int8.Ranges) -> None:
        """Give up learning for speed, in int8."""
        int8.quantise(self.body, ranges)


class Chain(ConvNet):
    """A plain stack of convolutions, such as VGG."""

    def __init__(self, layers: nn.Sequential, statistics: Mapping[str, Any] = _IMAGENET) -> None:
        super().__init__(nn.ModuleDict({"features": layers}), statistics)
        self.in_int8: nn.Module | None = None

    def forward(self, pixels: Tensor) -> Tensor:
        return self.body.features(self.normalised(pixels)) if self.in_int8 is None else self.in_int8(pixels)

    def quantise(self, ranges: int8.Ranges) -> None:
        if any(isinstance(layer, nn.BatchNorm2d) for layer in self.body.features):
            super().quantise(ranges)
        else:
            self.in_int8 = int8.fused_chain(self.body.features, self.mean, self.deviation, ranges)


class AlexNet(Chain):
    """torchvision's, up to pool5."""

    def __init__(self) -> None:
        from torchvision.models import alexnet

        with torch.device("meta"):  # which spares drawing 59 million weights for dense layers that are not wanted here
            layers = alexnet().features
        for layer in layers.to_empty(device="cpu"):
            if isinstance(layer, nn.Conv2d):
                layer.reset_parameters()
        super().__init__(layers)

    def forward(self, pixels: Tensor) -> Tensor:
        if pixels.is_cuda:
            return alexnet_pool5(pixels, self.mean, self.deviation, *self.body.parameters())
        return super().forward(pixels)


class TimmNet(ConvNet):
    def __init__(self, model: Any) -> None:
        model.prune_intermediate_layers(indices=1, prune_head=True)
        super().__init__(model, model.pretrained_cfg)
        if patch := getattr(getattr(model, "patch_embed", None), "patch_size", None):
            self.stride = self.least_input = patch[0]

    def forward(self, pixels: Tensor) -> Tensor:
        return self.body.forward_intermediates(self.normalised(pixels), **_LAST_MAP)[0]

    def map_and_scene(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        if getattr(self.body, "cls_token", None) is None:
            return super().map_and_scene(pixels)
        inputs = self.normalised(pixels)
        [(maps, tokens)] = self.body.forward_intermediates(inputs, return_prefix_tokens=True, **_LAST_MAP)
        return maps, tokens[:, 0]

    def accelerate(self, dtype: torch.dtype) -> None:
        self._fold_batch_norms()
        super().accelerate(dtype)
        if dtype == torch.bfloat16 and not self.mean.is_cuda:
            for layer in self.body.modules():
                if hasattr(layer, "fused_attn"):  # torch's fused attention leaves AVX-512's bf16 instructions unused
                    layer.fused_attn = False

    def quantise(self, ranges: int8.Ranges) -> None:
        self._fold_batch_norms()
        super().quantise(ranges)

    def _fold_batch_norms(self) -> None:
        """Merge each ``bnN`` of a ResNet into the ``convN`` before it."""
        for parent in list(self.body.modules()):
            for (name, layer), (next_name, norm) in pairwise(list(parent.named_children())):
                paired = name.startswith("conv") and next_name == name.replace("conv", "bn")
                if paired and type(layer) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                    parent.add_module(name, fuse_conv_bn_eval(layer, norm))
                    parent.add_module(next_name, nn.Identity())


class OwnNet(ConvNet):
    """A copy of a researcher's module, so that training never changes theirs."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__(copy.deepcopy(module).cpu().float())

    def forward(self, pixels: Tensor) -> Tensor:
        inputs = self.normalised(pixels).contiguous()
        maps = self.body(inputs)
        if not isinstance(maps, Tensor) or maps.ndim != 4 or len(maps) != len(inputs) or not maps.is_floating_point():
            got = f"{maps.dtype} of shape {tuple(maps.shape)}" if isinstance(maps, Tensor) else type(maps).__name__
            raise RcnnError(
                f"backbone must turn images of shape {tuple(inputs.shape)} into a float map of shape (N, C, h, w), "
                f"with N = {len(inputs)}; got {got}"
            )
        return maps

    def measure_stride(self) -> None:
        """Take the stride that the module declares, or else see how its map grows with the image."""
        stride = getattr(self.body, "stride", None)
        if not isinstance(stride, int):
            growth = self.map_shape(448)[1] - self.map_shape(224)[1]
            if growth <= 0:
                raise RcnnError("backbone must give a map of shape (N, C, h, w) whose h and w grow with the image")
            stride = max(round(224 / growth), 1)
        self.stride, self.least_input = stride, stride * math.ceil(64 / stride)

    def load_pretrained(self, weights: Mapping[str, Tensor]) -> list[str]:
        return []

    def to_channels_last(self) -> None:
        """The module may call ``view``, which needs the usual layout."""


def published_convnet(name: str) -> ConvNet:
    """The named network. Its weights are still to be loaded."""
    if name == "alexnet":
        return AlexNet()
    import timm

    full_name = timm_name(name)
    try:
        try:  # most transformers take other sizes than their own only if asked
            model: Any = timm.create_model(full_name, num_classes=0, dynamic_img_size=True, dynamic_img_pad=True)
        except TypeError:
            model = timm.create_model(full_name, num_classes=0)
    except RuntimeError as error:
        raise RcnnError(f"features.backbone={name}: {error}") from None
    if full_name.startswith("vgg"):
        return Chain(model.features, model.pretrained_cfg)
    if not hasattr(model, "prune_intermediate_layers"):
        raise RcnnError(f"features.backbone={name}: timm cannot give this model's feature map")
    return TimmNet(model)
