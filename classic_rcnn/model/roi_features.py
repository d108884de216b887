"""Region features as Fast R-CNN computes them (section 2.1): RoI pooling from the shared map, then fc6 and fc7."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from classic_rcnn.arrays import Arrays
from classic_rcnn.data.resizing import input_zoom
from classic_rcnn.model.backbones import SharedBackbone
from classic_rcnn.model.images import Images, InputImage
from classic_rcnn.model.network import Dense
from classic_rcnn.model.parts import FeatureMap, Features, Maps, RegionFeatures
from classic_rcnn.ops.batching import BatchSize, joined, upload
from classic_rcnn.ops.roi_pooling import Mode, roi_pool


class RoiFeatures(RegionFeatures):
    dense: Dense

    def __init__(self, backbone: SharedBackbone, dense: Dense, mode: Mode, refines_pool5: bool) -> None:
        """The refiner reads fc7, as the network's own head does, unless ``refines_pool5``."""
        super().__init__()
        self.dense, self.mode, self.refines_pool5 = dense, mode, refines_pool5
        self.size, self.stride, self.first_centre = backbone.size, backbone.stride, backbone.first_centre
        self.grid, self.pool5_width = backbone.grid, backbone.channels * backbone.grid**2

    def forward(self, images: Images, maps: Maps, boxes: Sequence[Tensor]) -> Features:
        if self.refines_pool5 and not self.training:
            return super().forward(images, maps, boxes)
        if self.training or self.device.type == "cuda":
            fc7 = self.dense(self.pool5(images, maps, boxes))
        else:
            fc7 = joined(list(map(self._fc7_on_cpu, images, maps, boxes)))
        return Features(fc7, fc7)

    def pool5(self, images: Images, maps: Maps, boxes: Sequence[Tensor]) -> Tensor:
        cells = map(self.to_cells, images, boxes)
        return joined(
            [roi_pool(m.cells.float(), some, self.grid, self.mode) for m, some in zip(maps, cells, strict=True)]
        )

    def to_cells(self, image: InputImage, boxes: Tensor) -> Tensor:
        """An image's boxes as pooling reads them."""
        cells = covered = self.cells_under(boxes * upload(input_zoom(image.size, self.size), boxes.device))
        if self.mode == "max" and image.intermediates is not None:
            covered = torch.hstack([cells[:, :2], torch.maximum(cells[:, :2], cells[:, 2:]) + 1])
        image.keep("boxes in cells", covered.clone)
        image.keep("cells read", covered.clone)
        return cells

    def cells_under(self, seen: Tensor) -> Tensor:
        """The same for boxes in the pixels of the network's input. Max pooling takes whole cells, with both ends."""
        if self.mode == "align":
            return (seen - self.first_centre) / self.stride + 0.5
        return (torch.hstack([seen[:, :2], seen[:, 2:] - 1]) / self.stride + 0.5).floor()

    def _fc7_on_cpu(self, image: InputImage, feature_map: FeatureMap, boxes: Tensor) -> Tensor:
        """Boxes that round to the same cells are computed once, and pool5 is never held whole."""
        if len(boxes) == 0:
            return torch.zeros((0, self.dense.width))
        distinct, which = np.unique(self.to_cells(image, boxes).numpy(), axis=0, return_inverse=True)
        values = feature_map.cells.float()

        def fc7(cells: Tensor) -> Tensor:
            return self.dense.one_batch(roi_pool(values, cells, self.grid, self.mode))

        batches = 2 * math.ceil(len(distinct) / (2 * self.dense.batch.count))  # an even number, for the threads
        rows = BatchSize(math.ceil(len(distinct) / batches)).map(fc7, torch.from_numpy(distinct), self.device)
        return torch.cat(rows)[which.ravel()]

    def illustrate(self, image: InputImage, box: np.ndarray, pool5: np.ndarray) -> Arrays:
        return {"pool5": pool5.reshape(-1, self.grid, self.grid).transpose(1, 2, 0)}
