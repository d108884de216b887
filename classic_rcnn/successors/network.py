"""Fast R-CNN's network: one map an image, RoI pooling, fc6 and fc7. With an RPN on that map it is Faster R-CNN's."""

from typing import Self

import numpy as np
import torch

from classic_rcnn.features.network import Network
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import Layer
from classic_rcnn.successors.rpn import ProposalNetwork
from classic_rcnn.successors.trunk import STRIDE, Trunk


class RoiNetwork(Network):
    backbone: Trunk

    def __init__(self, recipe: Recipe, layer: Layer = "fc7") -> None:
        trunk = Trunk(recipe.features.backbone).eval()
        with torch.no_grad():
            channels = trunk(torch.zeros((1, 2 * STRIDE, 2 * STRIDE, 3), dtype=torch.uint8)).shape[1]
        super().__init__(trunk, channels * trunk.grid**2, layer)
        if trunk.chain is None:  # a ResNet's dense layers are new and narrow, and learn sooner without it
            self.dropout = 0.0
        self.pooling = recipe.roi.pooling
        self.rpn = ProposalNetwork(channels, recipe.rpn) if recipe.has_rpn else None

    @classmethod
    def of(cls, recipe: Recipe, layer: Layer) -> Self:
        return cls(recipe, layer)

    def to_cells(self, boxes: np.ndarray) -> np.ndarray:
        """Boxes in the input's pixels, as pooling reads them. Max pooling takes whole cells, with both ends."""
        if self.pooling == "align":
            return (boxes - self.backbone.first_centre) / STRIDE + 0.5
        return np.floor((boxes - np.array([0, 0, 1, 1], np.float32)) / STRIDE + 0.5)

    def pool5(self, feature_map: torch.Tensor, cells: np.ndarray) -> torch.Tensor:
        """``(N, C * grid * grid)``: each box's part of a ``(1, C, h, w)`` map, pooled to one size."""
        from torchvision.ops import roi_align, roi_pool

        rois = [torch.from_numpy(cells).to(feature_map.device)]
        with torch.autocast(feature_map.device.type, enabled=False):
            if self.pooling == "align":
                return roi_align(feature_map.float(), rois, self.backbone.grid, 1, 2, aligned=True).flatten(1)
            return roi_pool(feature_map.float(), rois, self.backbone.grid).flatten(1)
