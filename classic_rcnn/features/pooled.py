"""Region features from one pass of a frozen backbone: each box is read off the image's feature map."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
import torch

from classic_rcnn.arrays import Arrays
from classic_rcnn.boxes import centres, from_centres, sizes
from classic_rcnn.errors import RcnnError
from classic_rcnn.features.backbones import Backbone
from classic_rcnn.features.network import float_arrays, load_arrays, seeded
from classic_rcnn.features.pooling import roi_align, summed_area
from classic_rcnn.files import digest_of
from classic_rcnn.heads import Linear
from classic_rcnn.model.weights import find_weights, read_weights
from classic_rcnn.ops.precision import FLOAT_TYPES
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import Pooling, resolved

# A box's row has four parts. Their weights are relative to its appearance, and were chosen on validation images.
# Saved models depend on these numbers: to change one, make it a setting whose default is this value.
_LIKENESS_GRID, _LIKENESS_REACH, _LIKENESS_CHANNELS = 10, 2.0, 32
_CENTRE = 0.6
_SCENE_WEIGHT = 0.3
_SIZE_STEPS, _SIZE_WEIGHT = np.arange(12, dtype=np.float32) / 2, 0.2  # log2 of a side, in cells of the map


class FrozenBackbone:
    """A pretrained backbone that is never changed, so that an image's map is computed once for good."""

    def __init__(self, backbone: Backbone, digest: str, recipe: Recipe, device: torch.device) -> None:
        self.digest, self.size, self.device = digest, recipe.pooling.size, device
        #: All that :meth:`encode` depends on, besides the image.
        self.identity = (recipe.features.backbone, digest, self.size, recipe.features.precision, device.type)
        #: Published weights are named by their hash. A user's own go into the model.
        self.held = float_arrays(backbone, "backbone") if recipe.features.weights else {}
        self._fast = copy.deepcopy(backbone).eval().requires_grad_(False).to(device)
        self._fast.body.to(FLOAT_TYPES[recipe.features.precision])
        if device.type == "cpu" and recipe.features.precision == "bf16":
            layer: Any
            for layer in self._fast.modules():
                if hasattr(layer, "fused_attn"):  # torch's fused attention leaves AVX-512's bf16 instructions unused
                    layer.fused_attn = False

    @classmethod
    def pretrained(cls, recipe: Recipe, device: torch.device) -> "FrozenBackbone":
        path = find_weights(recipe.features)
        with seeded(0):
            backbone = Backbone(recipe.features.backbone)
        if new := backbone.load_pretrained(read_weights(path)):
            raise RcnnError(
                f"{path}: has no weights for {len(new)} layers of {recipe.features.backbone}, such as {new[0]}; "
                "a frozen backbone needs them all"
            )
        return cls(backbone, digest_of(path), recipe, device)

    @property
    def largest_map_bytes(self) -> float:
        """A square image's, worked out from one strip of it."""
        row = self.encode(np.zeros((1, self.size, 3), np.uint8))["map"][0]
        return len(row) * row.nbytes

    def encode(self, image: np.ndarray) -> Arrays:
        """The ``(h, w, C)`` map of the image at ``pooling.size``, and a ``(C,)`` summary of the scene."""
        shape, cell = np.array(image.shape[1::-1]), self._fast.stride
        zoom = self.size / shape.max()
        target = np.maximum(np.rint(shape * zoom / cell).astype(int) * cell, self._fast.least_input)
        resized = cv2.resize(image, target.tolist(), interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC)
        try:
            maps, scenes = self._fast.map_and_scene(torch.from_numpy(resized)[None].to(self.device))
        except AssertionError as error:  # how timm refuses a size
            raise RcnnError(f"features.method=pool needs a backbone that takes any size of image: {error}") from None
        arrays = {"map": maps[0].permute(1, 2, 0), "scene": scenes[0]}
        return {name: array.cpu().half().contiguous().numpy() for name, array in arrays.items()}


@dataclass(frozen=True)
class Projection:
    """What training learns about the maps, without labels."""

    channels: Linear  #: PCA of the map's cells, scaled to a mean square length of 1
    mean_scene: np.ndarray

    def arrays(self) -> Arrays:
        return self.channels.arrays("projection") | {"projection.mean_scene": self.mean_scene}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Projection":
        return cls(Linear.from_arrays(arrays, "projection"), arrays["projection.mean_scene"])


@dataclass(frozen=True)
class PooledRegions:
    """Boxes on a projected map. Any other box of the image can be described as cheaply."""

    boxes: np.ndarray
    to_cells: np.ndarray  #: multiplies a box in pixels
    appearance: np.ndarray  #: summed-area tables, of all the channels and of the first few
    coarse: np.ndarray
    scene: np.ndarray
    settings: Pooling
    width: int

    def moved_to(self, boxes: np.ndarray) -> "PooledRegions":
        return replace(self, boxes=boxes)

    def pool5(self, which: np.ndarray) -> np.ndarray:
        """For each box: what is in each cell of its grid, how far its like extends, the scene, and its size."""
        boxes, grid = self.boxes[which] * self.to_cells, self.settings.grid
        rows = np.empty((len(boxes), self.width), np.float32)
        roi_align(self.appearance, _grown(boxes, 1 + 2 * self.settings.context), grid, rows)
        steps = np.log2(sizes(boxes) + 1e-3)[:, :, None] - _SIZE_STEPS
        rest = [
            self._likeness(boxes),
            np.broadcast_to(self.scene, (len(boxes), len(self.scene))),
            _SIZE_WEIGHT * np.exp(-np.minimum(2 * steps**2, 20)).reshape(-1, 2 * len(_SIZE_STEPS)),
        ]
        np.concatenate(rest, axis=1, out=rows[:, grid**2 * self.appearance.shape[2] :])
        return rows

    def _likeness(self, boxes: np.ndarray) -> np.ndarray:
        """The cosine between the box's middle and each cell of a finer, wider grid: an outline, whatever the class."""
        channels = self.coarse.shape[2]
        cells = np.empty((len(boxes), _LIKENESS_GRID**2, channels), np.float32)
        middle = np.empty((len(boxes), channels), np.float32)
        roi_align(
            self.coarse,
            _grown(boxes, _LIKENESS_REACH),
            _LIKENESS_GRID,
            cells.reshape(len(boxes), _LIKENESS_GRID**2 * channels),
        )
        roi_align(self.coarse, _grown(boxes, _CENTRE), 1, middle)
        middle /= np.linalg.norm(middle, axis=1, keepdims=True) + 1e-6
        cosines = np.einsum("ngc,nc->ng", cells, middle) / (np.sqrt(np.einsum("ngc,ngc->ng", cells, cells)) + 0.1)
        return (cosines - 0.4) * (resolved(self.settings.likeness) / _LIKENESS_GRID)


class PooledExtractor:
    #: What :meth:`encode` gives serves any boxes.
    per_box = False

    def __init__(self, backbone: FrozenBackbone, projection: Projection, recipe: Recipe) -> None:
        self.backbone, self.projection, self.settings = backbone, projection, recipe.pooling
        appearance = self.settings.grid**2 * len(projection.channels.bias)
        self.pool5_width = appearance + _LIKENESS_GRID**2 + len(projection.mean_scene) + 2 * len(_SIZE_STEPS)
        self.top_width, self.identity = self.pool5_width, backbone.identity

    def state(self) -> tuple[dict[str, Any], Arrays]:
        """What a saved model holds: a description for JSON, and float arrays."""
        return {"backbone_sha256": self.backbone.digest}, self.projection.arrays() | self.backbone.held

    @classmethod
    def from_state(
        cls, description: dict[str, Any], arrays: Arrays, recipe: Recipe, device: torch.device
    ) -> "PooledExtractor":
        digest = description["backbone_sha256"]
        if recipe.features.weights:
            with seeded(0):
                network = Backbone(recipe.features.backbone)
            load_arrays(network, arrays, "backbone")
            backbone = FrozenBackbone(network, digest, recipe, device)
        elif (backbone := FrozenBackbone.pretrained(recipe, device)).digest != digest:
            raise RcnnError(
                f"{find_weights(recipe.features)}: not the weights that this model was trained on, whose SHA-256 is "
                f"{digest}; delete the file to download it again"
            )
        return cls(backbone, Projection.from_arrays(arrays), recipe)

    def encode(self, image: np.ndarray, boxes: np.ndarray) -> Arrays:
        return self.backbone.encode(image)

    def regions(self, encoded: Arrays, boxes: np.ndarray, size: tuple[int, int]) -> PooledRegions:
        """``size`` is the width and height of the image that was encoded."""
        height, width, channels = encoded["map"].shape
        cells = torch.from_numpy(encoded["map"]).float().view(-1, channels).numpy()
        projected = self.projection.channels(cells).reshape(height, width, -1)
        scene = encoded["scene"] - self.projection.mean_scene
        return PooledRegions(
            boxes,
            to_cells=np.tile(np.array([width, height], np.float32) / np.array(size, np.float32), 2),
            appearance=summed_area(projected / self.settings.grid),
            coarse=summed_area(projected[:, :, :_LIKENESS_CHANNELS]),
            scene=scene * (_SCENE_WEIGHT / max(float(np.linalg.norm(scene)), 1e-3)),
            settings=self.settings,
            width=self.pool5_width,
        )

    def top(self, pool5: np.ndarray) -> np.ndarray:
        """There are no dense layers: the SVMs and the regressors read the same rows."""
        return pool5


def _grown(boxes: np.ndarray, factor: float) -> np.ndarray:
    return from_centres(centres(boxes), sizes(boxes) * factor)
