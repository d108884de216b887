"""Region features from one pass of a frozen backbone: each box is read off the image's feature map."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from classic_rcnn.arrays import Arrays
from classic_rcnn.boxes import centres, from_centres, sizes
from classic_rcnn.data.resizing import zoom_between
from classic_rcnn.model.heads import Linear
from classic_rcnn.model.images import Images, InputImage
from classic_rcnn.model.parts import FeatureMap, Maps, RegionFeatures
from classic_rcnn.ops.batching import upload
from classic_rcnn.ops.roi_pooling import roi_pool
from classic_rcnn.recipe.settings import Pooling, resolved

# A box's row has four parts. Their weights are relative to its appearance, and were chosen on validation images.
# Saved models depend on these numbers: to change one, make it a setting whose default is this value.
_LIKENESS_GRID, _LIKENESS_REACH, _LIKENESS_CHANNELS = 10, 2.0, 32
_CENTRE = 0.6
_SCENE_WEIGHT = 0.3
_SIZE_STEPS, _SIZE_WEIGHT = 12, 0.2  # the steps are halves of log2 of a side, in cells of the map


class PooledFeatures(RegionFeatures):
    """There are no dense layers: the classifier and the refiner read the same rows."""

    projection: Linear  #: PCA of the map's cells, scaled to a mean square length of 1
    mean_scene: Tensor

    def __init__(self, channels: int, settings: Pooling) -> None:
        super().__init__()
        self.dense, self.settings = nn.Identity(), settings
        self._set_projection(Linear.zeros(min(settings.channels, channels), channels), torch.zeros(channels))

    def load(self, arrays: Arrays) -> None:
        if "projection.mean_scene" in arrays:
            mean_scene = torch.tensor(arrays["projection.mean_scene"], device=self.device)
            self._set_projection(Linear.from_arrays(arrays, "projection").to(self.device), mean_scene)

    def _set_projection(self, projection: Linear, mean_scene: Tensor) -> None:
        self.projection = projection
        self.register_buffer("mean_scene", mean_scene)
        self._appearance = self.settings.grid**2 * len(projection.bias)
        self.pool5_width = self._appearance + _LIKENESS_GRID**2 + len(mean_scene) + 2 * _SIZE_STEPS

    def pool5(self, images: Images, maps: Maps, boxes: Sequence[Tensor]) -> Tensor:
        rows = torch.empty((sum(map(len, boxes)), self.pool5_width), device=self.device)
        for arguments in zip(images, maps, boxes, rows.split([len(some) for some in boxes]), strict=True):
            self._describe(*arguments)
        return rows

    def _describe(self, image: InputImage, feature_map: FeatureMap, boxes: Tensor, rows: Tensor) -> None:
        """For each box: its appearance, and then its circumstances."""
        assert feature_map.scene is not None
        projected = self.projection(feature_map.cells.float())
        boxes = boxes * upload(zoom_between(image.size, (projected.shape[1], projected.shape[0])), self.device)
        kept = {"projected map": projected, "boxes in cells": boxes, "cells read": self._with_context(boxes)}
        for name, value in kept.items():
            image.keep(name, value.clone)
        self.appearance(projected, boxes, out=rows[:, : self._appearance])
        rows[:, self._appearance :] = self.circumstances(projected, feature_map.scene, boxes)

    def appearance(self, projected: Tensor, boxes: Tensor, out: Tensor | None = None) -> Tensor:
        """What is in each cell of a box's grid. The boxes are measured in the cells of the projected map."""
        return roi_pool(projected / self.settings.grid, self._with_context(boxes), self.settings.grid, "mean", out)

    def circumstances(self, projected: Tensor, scene: Tensor, boxes: Tensor) -> Tensor:
        """How far the like of a box extends, the scene, and the box's size."""
        scene = scene - self.mean_scene
        steps = (sizes(boxes) + 1e-3).log2()[:, :, None] - torch.arange(_SIZE_STEPS, device=self.device) / 2
        parts = [
            self._likeness(projected[:, :, :_LIKENESS_CHANNELS], boxes),
            (scene * (_SCENE_WEIGHT / scene.norm().clamp(min=1e-3))).expand(boxes.shape[0], -1),
            _SIZE_WEIGHT * (-(2 * steps**2).clamp(max=20)).exp().flatten(1),
        ]
        return torch.hstack(parts)

    def _with_context(self, boxes: Tensor) -> Tensor:
        return _grown(boxes, 1 + 2 * self.settings.context)

    def _likeness(self, coarse: Tensor, boxes: Tensor) -> Tensor:
        """The cosine between the box's middle and each cell of a finer, wider grid: an outline, whatever the class."""
        cells = roi_pool(coarse, _grown(boxes, _LIKENESS_REACH), _LIKENESS_GRID, "mean")
        cells = cells.unflatten(1, (_LIKENESS_GRID**2, coarse.shape[2]))
        middle = roi_pool(coarse, _grown(boxes, _CENTRE), 1, "mean")
        middle = middle / (middle.norm(dim=1, keepdim=True) + 1e-6)
        cosines = (cells @ middle[:, :, None])[:, :, 0] / (cells.norm(dim=2) + 0.1)
        return (cosines - 0.4) * (resolved(self.settings.likeness) / _LIKENESS_GRID)

    def illustrate(self, image: InputImage, box: np.ndarray, pool5: np.ndarray) -> Arrays:
        return {"pooled": pool5[: self._appearance].reshape(self.settings.grid, self.settings.grid, -1), "rows": pool5}


def _grown(boxes: Tensor, factor: float) -> Tensor:
    return from_centres(centres(boxes), sizes(boxes) * factor)
