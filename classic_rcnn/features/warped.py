"""Region features as the paper computes them: every box is warped and passed through the network."""

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from classic_rcnn.arrays import Arrays
from classic_rcnn.errors import RcnnError
from classic_rcnn.features.device_warping import DeviceImages
from classic_rcnn.features.inference import FastNetwork
from classic_rcnn.features.network import RegionNetwork, digest_of_arrays, float_arrays
from classic_rcnn.ops import int8
from classic_rcnn.ops.warping import fill_colours, place, warp
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import Warp
from classic_rcnn.runs import packing
from classic_rcnn.threads import stream

# Input pixels in a batch. On a CPU, 16 crops of 227 keep each layer's maps within the processor's cache.
_BATCH_PIXELS = {"cpu": 16 * 227**2, "cuda": 128 * 227**2}


@dataclass(frozen=True)
class WarpedRegions:
    """An image's boxes with their stored pool5 rows."""

    boxes: np.ndarray
    packed: Arrays
    width: int

    def pool5(self, which: np.ndarray) -> np.ndarray:
        return packing.unpack(self.packed, self.width, which)


class WarpedExtractor:
    #: What :meth:`encode` gives holds for the boxes that it was given, and no others.
    per_box = True

    def __init__(self, network: RegionNetwork, ranges: int8.Ranges, recipe: Recipe, device: torch.device) -> None:
        """``network`` stays as it is, in float: inference runs on a copy. Only int8 needs ``ranges``."""
        self.network, self.ranges, self.settings, self.device = network, ranges, recipe.warp, device
        self.pool5_width, self.top_width = network.pool5_width, network.top_width
        weights = digest_of_arrays(float_arrays(network.backbone, ""))
        in_int8 = recipe.features.precision == "int8"
        #: All that :meth:`encode` depends on, besides the image and the boxes.
        self.identity = (weights, recipe.warp, recipe.features.precision, device.type, dict(ranges) if in_int8 else {})
        self._card = threading.Lock()
        self._fast = FastNetwork(network, recipe.features.precision, device, ranges)

    def state(self) -> tuple[dict[str, Any], Arrays]:
        """What a saved model holds: a description for JSON, and float arrays."""
        return {"ranges": self.ranges}, float_arrays(self.network, "network")

    @classmethod
    def from_state(
        cls, description: dict[str, Any], arrays: Arrays, recipe: Recipe, device: torch.device
    ) -> "WarpedExtractor":
        if recipe.features.precision == "int8" and not description["ranges"]:
            raise RcnnError("this model has no int8 ranges; train it with features.precision=int8")
        return cls(RegionNetwork.from_arrays(arrays, recipe), description["ranges"], recipe, device)

    def encode(self, image: np.ndarray, boxes: np.ndarray) -> Arrays:
        """The boxes' pool5 rows, packed. Detection packs them too, so that it sees what training saw."""
        if len(boxes) == 0:
            return packing.pack(np.zeros((0, self.pool5_width), np.float32))
        count = max(_BATCH_PIXELS[self.device.type] // self.settings.size**2, 1)
        batches = [boxes[start : start + count] for start in range(0, len(boxes), count)]
        if self.device.type == "cuda":
            return packing.pack(self._pool5_on_card(image, batches))

        def encode_batch(batch: np.ndarray) -> Arrays:
            crops = warp_for(self.network, image, batch, self.settings)
            return packing.pack(self._fast.network.pool5(torch.from_numpy(crops)))

        return packing.concatenate(list(stream(encode_batch, batches, torch.get_num_threads())))

    def regions(self, encoded: Arrays, boxes: np.ndarray, size: tuple[int, int]) -> WarpedRegions:
        return WarpedRegions(boxes, encoded, self.pool5_width)

    def top(self, pool5: np.ndarray) -> np.ndarray:
        """The rows of ``features.layer`` that follow from these pool5 rows."""
        return self._fast.top(pool5)

    def _pool5_on_card(self, image: np.ndarray, batches: list[np.ndarray]) -> torch.Tensor:
        """Workers take turns on the card, and search or pack their own images meanwhile."""
        with self._card:
            images = DeviceImages([image], np.array([image.shape[1::-1]]), self.device)
            mode, size, context = self.settings.mode, self.settings.size, self.settings.context
            rows = []
            for boxes in batches:
                placement = place(boxes, images.sizes[0], mode=mode, size=size, context=context)
                colours = fill_colours(image, boxes, self.settings.fill, self.network.backbone.mean_colour)
                crops = images.warp(np.zeros(len(boxes), int), placement, colours, size)
                rows.append(self._fast.network.pool5(crops))
            return torch.cat(rows)


def warp_for(network: RegionNetwork, image: np.ndarray, boxes: np.ndarray, settings: Warp) -> np.ndarray:
    """The crops that this network sees, in fine-tuning and in detection alike."""
    mode, size, context, fill = settings.mode, settings.size, settings.context, settings.fill
    return warp(image, boxes, mode=mode, size=size, context=context, fill=fill, mean=network.backbone.mean_colour)
