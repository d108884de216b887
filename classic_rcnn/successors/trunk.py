"""The convolutions that all of an image's boxes share: a backbone that stops at stride 16."""

import cv2
import numpy as np
from torch import nn

from classic_rcnn.errors import RcnnError
from classic_rcnn.features.backbones import Backbone

STRIDE = 16
LONGER_SIDE = 1000 / 600  #: at most, in shorter sides
_LEAST_SIDE = 2 * STRIDE


class Trunk(Backbone):
    def __init__(self, name: str) -> None:
        """AlexNet or VGG without its last pooling, or a ResNet without its fourth stage."""
        super().__init__(name)
        self.grid = 7  #: cells across a pooled box: what the published fc6 expects
        self.first_centre = 0.5  #: where, in pixels, the map's first cell is centred
        self._early: tuple[str, ...]
        if name == "alexnet":
            # With its stock padding, cell j is centred on pixel 16 j + 15: every box would be off by a cell.
            layers = self.body.features
            layers[0].padding, layers[2].padding, layers[5].padding = (5, 5), 1, 1
            del layers[-1]
            self.grid, self._early = 6, ("features.0",)
        elif self.chain is not None:
            del self.body.features[-1]
            second_pool = [n for n, layer in enumerate(self.chain) if isinstance(layer, nn.MaxPool2d)][1]
            self.first_centre, self._early = STRIDE / 2, tuple(f"features.{n}" for n in range(second_pool))
        elif hasattr(self.body, "layer4"):
            self.body.layer4 = nn.Identity()
            self._early = ("conv1", "layer1")
        else:
            raise RcnnError(f"features.backbone={name}: Fast and Faster R-CNN take alexnet, a VGG or a ResNet")

    def freeze(self, new_layers: list[str]) -> None:
        """Stop the first layers learning, as the papers do, and batch norms, which two images cannot steer."""
        for name, layer in self.body.named_modules():
            early = any(name == first or name.startswith(f"{first}.") for first in self._early)
            if (early or isinstance(layer, nn.BatchNorm2d)) and name not in new_layers:
                for parameter in layer.parameters(recurse=False):
                    parameter.requires_grad_(False)

    def train(self, mode: bool = True) -> "Trunk":
        """Batch norms keep their pretrained statistics."""
        return super().train(False)


def input_size(size: tuple[int, int], shorter_side: int) -> tuple[int, int]:
    """The width and height at which the network sees an image of this size."""
    zoom = shorter_side * min(1 / min(size), LONGER_SIDE / max(size))
    return max(round(size[0] * zoom), _LEAST_SIDE), max(round(size[1] * zoom), _LEAST_SIDE)


def input_zoom(size: tuple[int, int], shorter_side: int) -> np.ndarray:
    """What multiplies a box in the image to give the box in the network's input."""
    return np.tile(np.array(input_size(size, shorter_side), np.float32) / np.array(size, np.float32), 2)


def resized(image: np.ndarray, shorter_side: int) -> np.ndarray:
    """Bilinear, as in the papers; but that skips pixels of a photograph over twice too large, which are averaged."""
    size = input_size((image.shape[1], image.shape[0]), shorter_side)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if image.shape[1] > 2 * size[0] else cv2.INTER_LINEAR)
