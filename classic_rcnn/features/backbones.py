"""The convolutional part of each network: pixels in, the last feature map out."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from classic_rcnn.errors import RcnnError
from classic_rcnn.model.weights import timm_name

_LAST_MAP = {"indices": 1, "norm": True, "intermediates_only": True}


class Backbone(nn.Module):
    """RGB uint8 ``(N, H, W, 3)`` to a feature map ``(N, C, h, w)``. ``body`` has the published weights' keys."""

    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        self.body: Any
        if name == "alexnet":
            self.body, statistics = _alexnet(), {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
        else:
            self.body, statistics = _from_timm(name)
        self._is_chain = isinstance(self.body, nn.ModuleDict)
        self.register_buffer("mean", 255 * torch.tensor(statistics["mean"]), persistent=False)
        self.register_buffer("deviation", 255 * torch.tensor(statistics["std"]), persistent=False)
        self.mean_colour: Sequence[int] = self.mean.round().int().tolist()
        patch = getattr(getattr(self.body, "patch_embed", None), "patch_size", None)
        self.stride: int = patch[0] if patch else 32
        self.least_input: int = self.stride if patch else 64

    @property
    def chain(self) -> nn.Sequential | None:
        """The layers of a plain stack of convolutions, such as AlexNet and VGG; otherwise None."""
        return self.body.features if self._is_chain else None

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        if self.chain is not None:
            return self.chain(self._normalised(pixels))
        return self.body.forward_intermediates(self._normalised(pixels), **_LAST_MAP)[0]

    def map_and_scene(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The map, and an ``(N, C)`` summary of each image: a transformer's class token, else the map's mean."""
        if getattr(self.body, "cls_token", None) is None:
            maps = self(pixels)
            return maps, maps.mean(dim=(2, 3))
        [(maps, tokens)] = self.body.forward_intermediates(
            self._normalised(pixels), return_prefix_tokens=True, **_LAST_MAP
        )
        return maps, tokens[:, 0]

    def _normalised(self, pixels: torch.Tensor) -> torch.Tensor:
        inputs = pixels.float().sub_(self.mean).div_(self.deviation).permute(0, 3, 1, 2)
        return inputs.to(next(self.body.parameters()).dtype)

    def load_pretrained(self, weights: Mapping[str, torch.Tensor]) -> list[str]:
        """Take every tensor that fits, and return the names of the layers that stay new."""
        own = self.body.state_dict()
        fitting = {key: weights[key] for key in own if key in weights and weights[key].shape == own[key].shape}
        self.body.load_state_dict(fitting, strict=False)
        return list({key.rpartition(".")[0]: 0 for key, _ in self.body.named_parameters() if key not in fitting})


def _alexnet() -> nn.ModuleDict:
    """torchvision's AlexNet up to pool5, under its keys."""
    features = nn.Sequential(
        *(nn.Conv2d(3, 64, 11, stride=4, padding=2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2)),
        *(nn.Conv2d(64, 192, 5, padding=2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2)),
        *(nn.Conv2d(192, 384, 3, padding=1), nn.ReLU(inplace=True)),
        *(nn.Conv2d(384, 256, 3, padding=1), nn.ReLU(inplace=True)),
        *(nn.Conv2d(256, 256, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2)),
    )
    return nn.ModuleDict({"features": features})


def _from_timm(backbone: str) -> tuple[nn.Module, dict[str, Any]]:
    import timm

    name = timm_name(backbone)
    try:
        try:  # most transformers take other sizes than their own only if asked
            model: Any = timm.create_model(name, num_classes=0, dynamic_img_size=True, dynamic_img_pad=True)
        except TypeError:
            model = timm.create_model(name, num_classes=0)
    except RuntimeError as error:
        raise RcnnError(f"features.backbone={backbone}: {error}") from None
    if name.startswith("vgg"):
        return nn.ModuleDict({"features": model.features}), model.pretrained_cfg
    if not hasattr(model, "prune_intermediate_layers"):
        raise RcnnError(f"features.backbone={backbone}: timm cannot give this model's feature map")
    model.prune_intermediate_layers(indices=1, prune_head=True)
    return model, model.pretrained_cfg
