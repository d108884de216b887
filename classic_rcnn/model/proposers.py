"""Proposers: a search on the host, and Faster R-CNN's region proposal network."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from classic_rcnn.boxes import clip, decode, from_centres, sizes
from classic_rcnn.data.resizing import STRIDE, ImageSize, input_size, input_zoom
from classic_rcnn.model.images import Images, InputImage
from classic_rcnn.model.parts import Maps, Proposer
from classic_rcnn.ops.batching import by_shape, upload
from classic_rcnn.ops.nms import suppress
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import Rpn, resolved

_RATIOS = np.array([0.5, 1, 2])  # of an anchor's height to its width
_BEFORE_NMS = {"training": 12_000, "test": 6000}

Search = Callable[[InputImage], np.ndarray]


class SearchProposer(Proposer):
    """Selective search, or a researcher's own function: boxes from the pixels alone, found on the host."""

    def __init__(self, search: Search) -> None:
        super().__init__()
        self.search = search

    def prepare(self, image: InputImage) -> None:
        if image.proposals is None:
            image.proposals = self.search(image)

    def forward(self, images: Images, maps: Maps) -> list[Tensor]:
        return [upload(self.search(image), self.device) for image in images]


class AnchorOutputs(NamedTuple):
    """What the RPN says of one image, with a row for each anchor. Boxes are in the pixels of the network's input."""

    anchors: Tensor
    logits: Tensor
    offsets: Tensor


class RegionProposalNetwork(Proposer):
    """At each cell of the map, a score and four offsets for nine anchors (Faster R-CNN, section 3.1)."""

    def __init__(self, channels: int, stride: int, recipe: Recipe) -> None:
        from torchvision.models.detection.rpn import RPNHead

        super().__init__()
        self.stride, self.recipe = stride, recipe
        # One logit an anchor: the same as the paper's two-way softmax.
        self.head = RPNHead(channels, len(anchor_shapes(recipe.rpn)))

    def forward(self, images: Images, maps: Maps) -> list[Tensor]:
        proposals = []
        for image, outputs in zip(images, self.score_anchors(maps), strict=True):
            image.keep("anchors", outputs.anchors.clone)
            image.keep("objectness", outputs.logits.sigmoid)
            image.keep("anchor offsets", outputs.offsets.clone)
            proposals.append(self.proposals(outputs, image.size))
        return proposals

    def score_anchors(self, maps: Maps) -> list[AnchorOutputs]:
        def outputs(cells: Tensor) -> list[AnchorOutputs]:
            anchors = anchor_grid(self.recipe.rpn, self.stride, *cells.shape[1:3], cells.device)
            return list(map(partial(AnchorOutputs, anchors), *self.logits_and_offsets(cells)))

        return by_shape(outputs, [feature_map.cells for feature_map in maps])

    def logits_and_offsets(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """``(N, anchors)`` and ``(N, anchors, 4)``, for ``(N, h, w, C)`` maps."""
        [logits], [offsets] = self.head([cells.permute(0, 3, 1, 2).to(self.head.cls_logits.weight.dtype)])
        logits, offsets = (values.permute(0, 2, 3, 1).flatten(1).float() for values in (logits, offsets))
        return logits, offsets.unflatten(1, (-1, 4))

    def proposals(self, outputs: AnchorOutputs, size: ImageSize) -> Tensor:
        """Move the anchors, clip them, and take the best, in the pixels of an image of ``size``.

        No gradient passes through the corners, which makes the joint training approximate.
        """
        side = resolved(self.recipe.roi.size)
        boxes = clip(decode(outputs.anchors, outputs.offsets.detach()), *input_size(size, side))
        kept = self.best_boxes(boxes, outputs.logits.detach())
        return clip(kept / upload(input_zoom(size, side), kept.device), *size)

    def best_boxes(self, boxes: Tensor, logits: Tensor) -> Tensor:
        """Drop the small boxes, and take the best that survive NMS."""
        recipe, order = self.recipe, logits.argsort(descending=True, stable=True)
        is_large = sizes(boxes).amin(dim=1) >= max(resolved(recipe.proposals.min_size), 1)
        best = order[is_large[order]][: _BEFORE_NMS["training" if self.training else "test"]]
        limit = recipe.rpn.train_limit if self.training else resolved(recipe.proposals.limit)
        return boxes[best[suppress(boxes[best], logits[best], recipe.rpn.nms_iou, limit=limit)]]


def anchor_shapes(settings: Rpn) -> np.ndarray:
    """Nine widths and heights. The original rounds each ratio's shape within one cell, and then enlarges it."""
    widths = np.rint(STRIDE / np.sqrt(_RATIOS))
    shapes = np.column_stack([widths, np.rint(widths * _RATIOS)]) / STRIDE
    sides = np.geomspace(resolved(settings.smallest_anchor), resolved(settings.largest_anchor), 3)
    return (shapes[:, None] * sides[:, None]).reshape(-1, 2).round(3)


@lru_cache(maxsize=64)
def anchor_grid(settings: Rpn, stride: int, height: int, width: int, device: torch.device) -> Tensor:
    """``(height * width * 9, 4)``: the nine shapes on the middle of each cell of a map, row by row."""
    shapes = anchor_shapes(settings)
    first = from_centres(np.full_like(shapes, stride / 2), shapes)
    rows, columns = stride * np.indices((height, width, 1), np.float32)[:2]
    return upload((np.stack([columns, rows, columns, rows], axis=-1) + first).reshape(-1, 4), device)
