"""Backbones that run once for each image: a frozen one, and the one that Fast and Faster R-CNN train."""

import math

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from classic_rcnn.data.resizing import STRIDE, ImageSize, in_whole_cells, input_size, resized, smoothly_resized
from classic_rcnn.errors import RcnnError
from classic_rcnn.model.convnet import AlexNet, Chain, ConvNet, OwnNet
from classic_rcnn.model.images import Images, InputImage
from classic_rcnn.model.parts import Backbone, FeatureMap, Maps
from classic_rcnn.ops.batching import by_shape, upload

_PADDED_TO = 32  # pixels, so that a card meets few shapes of batch


class WholeImageBackbone(Backbone):
    def __init__(self, convnet: ConvNet, size: int) -> None:
        super().__init__()
        self.convnet, self.size = convnet, size
        self.stride, self.channels = convnet.stride, convnet.map_shape(4 * convnet.stride)[0]

    def input_size(self, size: ImageSize) -> ImageSize:
        """The size at which the network sees an image of this size."""
        raise NotImplementedError

    def resize(self, pixels: np.ndarray, size: ImageSize) -> np.ndarray:
        return resized(pixels, size)

    def prepare(self, image: InputImage) -> None:
        self._input(image)

    def map_size(self, size: ImageSize) -> int:
        return math.prod(self.input_size(size)) * self.channels // self.stride**2

    def _input(self, image: InputImage) -> np.ndarray:
        size = self.input_size(image.size)
        return image.once(f"pixels at {size}", lambda: self.resize(image.pixels, size))


class FrozenBackbone(WholeImageBackbone):
    """A pretrained network that never changes, so that an image's map is computed once for good."""

    def input_size(self, size: ImageSize) -> ImageSize:
        return in_whole_cells(size, self.size, self.stride, self.convnet.least_input)

    def resize(self, pixels: np.ndarray, size: ImageSize) -> np.ndarray:
        return smoothly_resized(pixels, size, self.size)

    def forward(self, images: Images) -> Maps:
        return by_shape(self._maps, [upload(self._input(image), self.device) for image in images])

    def _maps(self, pixels: Tensor) -> Maps:
        try:
            maps, scenes = self.convnet.map_and_scene(pixels)
        except AssertionError as error:  # how timm refuses a size
            raise RcnnError(f"features.method=pool needs a backbone that takes any size of image: {error}") from None
        return list(map(FeatureMap, _in_16_bits(maps.permute(0, 2, 3, 1)), _in_16_bits(scenes)))


class SharedBackbone(WholeImageBackbone):
    """The convolutions that all of an image's boxes share (Fast R-CNN, section 2.2). They stop at stride 16."""

    def __init__(self, convnet: ConvNet, size: int) -> None:
        """AlexNet or VGG without its last pooling, a ResNet without its fourth stage, or a researcher's own, whole."""
        grid, first_centre, early = 7, 0.5, tuple[str, ...]()
        if isinstance(convnet, AlexNet):
            # With its stock padding, cell j is centred on pixel 16 j + 15: every box would be off by a cell.
            layers = convnet.body.features
            layers[0].padding, layers[2].padding, layers[5].padding = (5, 5), 1, 1
            convnet, grid, early = Chain(layers[:-1]), 6, ("features.0",)
        elif isinstance(convnet, Chain):
            del convnet.body.features[-1]
            pools = [n for n, layer in enumerate(convnet.body.features) if isinstance(layer, nn.MaxPool2d)]
            first_centre, early = STRIDE / 2, tuple(f"features.{n}" for n in range(pools[1]))
        elif isinstance(convnet, OwnNet):
            first_centre = convnet.stride / 2
        elif hasattr(convnet.body, "layer4"):
            convnet.body.layer4, early = nn.Identity(), ("conv1", "layer1")
        else:
            raise RcnnError("features.backbone: Fast and Faster R-CNN take alexnet, a VGG or a ResNet")
        if not isinstance(convnet, OwnNet):
            convnet.stride = STRIDE
        super().__init__(convnet, size)
        self.grid = grid  #: cells across a pooled box: what the published fc6 expects
        self.first_centre = first_centre  #: where, in pixels, the map's first cell is centred
        self._early = early

    def input_size(self, size: ImageSize) -> ImageSize:
        return input_size(size, self.size)

    def forward(self, images: Images) -> Maps:
        inputs = [self._input(image) for image in images]
        for image, pixels in zip(images, inputs, strict=True):
            image.keep("network input", pixels.copy)
        if self.training and self.device.type == "cuda":  # one pass is worth more there than the padding costs
            inputs = self._padded(inputs)
        maps = by_shape(self._maps, [upload(pixels, self.device) for pixels in inputs])
        return [FeatureMap(cells) for cells in maps]

    def _maps(self, pixels: Tensor) -> tuple[Tensor, ...]:
        maps = self.convnet(pixels).permute(0, 2, 3, 1)
        return (maps if self.training else _in_16_bits(maps)).unbind()

    def _padded(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """To one size, below and to the right, with the colour that the network sees as zero."""
        height, width = (_PADDED_TO * math.ceil(max(one.shape[n] for one in inputs) / _PADDED_TO) for n in (0, 1))
        fill = {"borderType": cv2.BORDER_CONSTANT, "value": self.convnet.mean_colour}
        return [cv2.copyMakeBorder(one, 0, height - one.shape[0], 0, width - one.shape[1], **fill) for one in inputs]  # type: ignore[call-overload]

    def freeze(self, new_layers: list[str]) -> None:
        """Stop the first layers learning, as the papers do, and batch norms, which two images cannot steer."""
        for name, layer in self.convnet.body.named_modules():
            early = any(name == first or name.startswith(f"{first}.") for first in self._early)
            if (early or isinstance(layer, nn.BatchNorm2d)) and name not in new_layers:
                for parameter in layer.parameters(recurse=False):
                    parameter.requires_grad_(False)


def _in_16_bits(values: Tensor) -> Tensor:
    """Maps are rounded so whether they are cached or not, so that detection sees what training saw."""
    return values.float().clamp(-6e4, 6e4).to(torch.float16, memory_format=torch.contiguous_format)
