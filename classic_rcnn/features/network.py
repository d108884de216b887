"""The network that R-CNN runs on each warped box: a backbone, fc6 and fc7."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Self

import torch
from torch import nn

from classic_rcnn.arrays import Arrays
from classic_rcnn.errors import RcnnError
from classic_rcnn.features.backbones import Backbone
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import Layer

DENSE_LAYERS: dict[Layer, tuple[str, ...]] = {"pool5": (), "fc6": ("fc6",), "fc7": ("fc6", "fc7")}

# Where torchvision, and timm's VGG, keep the two dense layers.
_PUBLISHED_KEYS = {
    "fc6": ("classifier.1", "classifier.0", "pre_logits.fc1"),
    "fc7": ("classifier.4", "classifier.3", "pre_logits.fc2"),
}


class _Dense(nn.Linear):
    def reset_parameters(self) -> None:
        """Drawing 55 million numbers takes a while, and weights are loaded over them."""


class Network(nn.Module):
    """A backbone, and the dense layers that read each box's pool5."""

    dropout = 0.5

    def __init__(self, backbone: Backbone, pool5_width: int, layer: Layer) -> None:
        super().__init__()
        self.backbone, self.pool5_width = backbone, pool5_width
        # Networks that were published without dense layers get narrower ones.
        width = 4096 if backbone.chain is not None else 1024
        inputs = {"fc6": pool5_width, "fc7": width}
        self.dense = nn.ModuleDict({name: _Dense(inputs[name], width) for name in DENSE_LAYERS[layer]})
        self.top_width = width if self.dense else pool5_width

    @classmethod
    def of(cls, recipe: Recipe, layer: Layer) -> Self:
        """The recipe's network, built as far as ``layer``. Its weights are still to be loaded."""
        raise NotImplementedError

    @classmethod
    def from_arrays(cls, arrays: Arrays, recipe: Recipe) -> Self:
        """The network as far as ``features.layer``, with weights that :func:`float_arrays` gave."""
        with seeded(0):
            network = cls.of(recipe, recipe.features.layer)
        load_arrays(network, arrays, "network")
        return network

    def top(self, rows: torch.Tensor) -> torch.Tensor:
        """pool5 rows to the last dense layer, after its ReLU. Dropout acts in training mode only."""
        for layer in self.dense.values():
            rows = nn.functional.dropout(layer(rows).relu(), self.dropout, self.training)
        return rows

    def load_pretrained(self, weights: Mapping[str, torch.Tensor]) -> list[str]:
        """Take the layers that ``weights`` holds, and return the names of those that start new."""
        new = [f"backbone.body.{name}" for name in self.backbone.load_pretrained(weights)]
        usable = self.backbone.chain is not None
        for name, layer in self.dense.items():
            assert isinstance(layer, nn.Linear)
            for key in _PUBLISHED_KEYS[name] if usable else ():
                weight, bias = weights.get(f"{key}.weight"), weights.get(f"{key}.bias")
                if weight is not None and bias is not None and weight.numel() == layer.weight.numel():
                    layer.load_state_dict({"weight": weight.flatten(1), "bias": bias})
                    break
            else:
                usable = False  # a pretrained fc7 means nothing on a new fc6
                nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
                nn.init.zeros_(layer.bias)
                new.append(f"dense.{name}")
        return new


class RegionNetwork(Network):
    def __init__(self, name: str, size: int, layer: Layer = "fc7") -> None:
        """The named backbone's network for ``size`` x ``size`` crops."""
        backbone = Backbone(name).eval()
        try:
            with torch.no_grad():
                width = backbone(torch.zeros((1, size, size, 3), dtype=torch.uint8)).numel()
        except (RuntimeError, AssertionError):
            raise RcnnError(f"warp.size={size} does not suit {name}; try the size that it was made for") from None
        super().__init__(backbone, width, layer)

    @classmethod
    def of(cls, recipe: Recipe, layer: Layer) -> Self:
        return cls(recipe.features.backbone, recipe.warp.size, layer)

    def pool5(self, crops: torch.Tensor) -> torch.Tensor:
        """RGB uint8 ``(N, size, size, 3)`` to ``(N, pool5_width)``."""
        return self.backbone(crops).flatten(1)


def float_arrays(module: nn.Module, prefix: str) -> Arrays:
    """A module's weights, for storing."""
    state = module.state_dict().items()
    return {f"{prefix}.{key}": value.cpu().contiguous().numpy() for key, value in state if value.is_floating_point()}


def digest_of_arrays(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(array.data)
    return digest.hexdigest()


def load_arrays(module: nn.Module, arrays: Arrays, prefix: str) -> None:
    for key, value in module.state_dict().items():
        if value.is_floating_point():
            value.copy_(torch.from_numpy(arrays[f"{prefix}.{key}"]))


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch inside the block, and leave the caller's random state as it was."""
    on_card = device is not None and device.type == "cuda"
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if on_card else []):
        torch.default_generator.manual_seed(seed)
        if on_card:
            torch.cuda.manual_seed(seed)
        yield
