"""Region features as Fast R-CNN computes them: one pass of the convolutions, then RoI pooling for each box."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from classic_rcnn.arrays import Arrays
from classic_rcnn.features.inference import FastNetwork
from classic_rcnn.features.network import digest_of_arrays, float_arrays
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.successors.max_pooling import roi_max_pool
from classic_rcnn.successors.network import RoiNetwork
from classic_rcnn.successors.trunk import input_size, input_zoom, resized


@dataclass(frozen=True)
class RoiRegions:
    """Boxes on an image's map."""

    boxes: np.ndarray
    cells: np.ndarray  #: the same boxes, as pooling reads them
    feature_map: torch.Tensor  #: float32 (h, w, C), on the device
    network: RoiNetwork

    def pool5(self, which: np.ndarray) -> np.ndarray:
        return self.pooled(self.cells[which]).cpu().numpy()

    def pooled(self, cells: np.ndarray) -> torch.Tensor:
        if self.feature_map.device.type == "cpu" and self.network.pooling == "max":
            return torch.from_numpy(roi_max_pool(self.feature_map.numpy(), cells, self.network.backbone.grid))
        return self.network.pool5(self.feature_map.permute(2, 0, 1)[None], cells)


class RoiExtractor:
    #: What :meth:`encode` gives serves any boxes.
    per_box = False

    def __init__(self, network: RoiNetwork, recipe: Recipe, device: torch.device) -> None:
        self.network, self.recipe, self.device, self.size = network, recipe, device, resolved(recipe.roi.size)
        self.pool5_width, self.top_width = network.pool5_width, network.top_width
        #: All that :meth:`encode` depends on, besides the image.
        self.identity = (digest_of_arrays(float_arrays(network, "")), self.size, recipe.features.precision, device.type)
        self._fast = FastNetwork(network, recipe.features.precision, device)

    def state(self) -> tuple[dict[str, Any], Arrays]:
        """What a saved model holds: a description for JSON, and float arrays."""
        return {}, float_arrays(self.network, "network")

    @classmethod
    def from_state(
        cls, description: dict[str, Any], arrays: Arrays, recipe: Recipe, device: torch.device
    ) -> "RoiExtractor":
        return cls(RoiNetwork.from_arrays(arrays, recipe), recipe, device)

    def encode(self, image: np.ndarray, boxes: np.ndarray) -> Arrays:
        """The ``(h, w, C)`` map of the image at ``roi.size``."""
        maps = self._fast.network.backbone(torch.from_numpy(resized(image, self.size))[None].to(self.device))
        return {"map": maps[0].permute(1, 2, 0).float().clamp_(max=6e4).half().contiguous().cpu().numpy()}

    def objectness(self, encoded: Arrays) -> tuple[np.ndarray, torch.Tensor, torch.Tensor]:
        """The anchors, in the input's pixels, with the RPN's logit and offsets for each."""
        rpn = self._fast.network.rpn
        assert rpn is not None
        feature_map = torch.from_numpy(encoded["map"]).to(self.device, self._fast.dtype).permute(2, 0, 1)[None]
        logits, offsets = rpn(feature_map)
        return rpn.anchors(*feature_map.shape[2:]), logits, offsets

    def propose(self, encoded: Arrays, size: tuple[int, int]) -> np.ndarray:
        """The RPN's boxes, best first, for an encoded image of this width and height."""
        settings, rpn = self.recipe.proposals, self._fast.network.rpn
        assert rpn is not None
        least, limit = resolved(settings.min_size), resolved(settings.limit)
        boxes = rpn.proposals(*self.objectness(encoded), input_size(size, self.size), least, limit)
        return np.minimum(boxes / input_zoom(size, self.size), np.array(size * 2, np.float32))

    def regions(self, encoded: Arrays, boxes: np.ndarray, size: tuple[int, int]) -> RoiRegions:
        cells = self.network.to_cells(boxes * input_zoom(size, self.size))
        return RoiRegions(boxes, cells, torch.from_numpy(encoded["map"]).to(self.device).float(), self.network)

    def top(self, pool5: np.ndarray) -> np.ndarray:
        """The rows of ``features.layer`` that follow from these pool5 rows."""
        return self._fast.top(pool5)

    def top_of(self, regions: RoiRegions) -> torch.Tensor:
        """As :meth:`top` for every box, left on the device, without holding pool5. Equal cells are computed once."""
        distinct, which = np.unique(regions.cells, axis=0, return_inverse=True)
        batches = np.array_split(distinct, 2 * (len(distinct) // (2 * self._fast.batch) + 1))
        rows = self._fast.each(lambda cells: self._fast.dense(regions.pooled(cells)), batches)
        return torch.cat(rows)[which.ravel()]
