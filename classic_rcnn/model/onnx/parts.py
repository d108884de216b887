"""The parts, called as an ONNX graph needs: on one image, whose size is a tensor.

The layers and the arithmetic are the parts' own. A part itself takes a batch, and works out its sizes on the host.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from classic_rcnn.boxes import decode
from classic_rcnn.model.backbones import FrozenBackbone, WholeImageBackbone
from classic_rcnn.model.localiser import CELL, Located
from classic_rcnn.model.localiser_parts import LEAST_INPUT, DenseProposer, LocalisedFeatures, best_cells, resampled
from classic_rcnn.model.onnx.resizing import ByShorterSide, InWholeCells, Rule, size_of
from classic_rcnn.model.parts import Features, Part
from classic_rcnn.model.proposers import RegionProposalNetwork, anchor_grid
from classic_rcnn.model.rcnn import RCNN
from classic_rcnn.model.roi_features import RoiFeatures
from classic_rcnn.ops.roi_pooling import roi_pool


class Sight(NamedTuple):
    """What all the boxes of the image share."""

    cells: Tensor  #: the backbone's map, ``(h, w, C)``
    scene: Tensor
    corners: Tensor  #: the image's width and height, twice, so that they line up with a box
    input_corners: Tensor  #: the same of the picture that the RPN or the localiser saw
    located: Located | None = None

    @property
    def zoom(self) -> Tensor:
        """What multiplies a box in the image to give the box in that picture."""
        return self.input_corners / self.corners


def clipped(boxes: Tensor, corners: Tensor) -> Tensor:
    return torch.minimum(boxes.relu(), corners)


class Looking(nn.Module):
    """The networks that run once for the image: the backbone, and any localiser."""

    def __init__(self, model: RCNN) -> None:
        super().__init__()
        backbone, features = model.backbone, model.features
        assert isinstance(backbone, WholeImageBackbone)
        self.convnet = backbone.convnet
        for layer in self.convnet.modules():
            if hasattr(layer, "dynamic_img_pad"):  # timm pads by Python's numbers, and whole cells need no padding
                layer.dynamic_img_pad = False  # type: ignore[assignment]
        self.localiser = features.localiser.network if isinstance(features, LocalisedFeatures) else None
        self.rules: list[Rule] = [InWholeCells(backbone.size, CELL, LEAST_INPUT)]
        if not isinstance(backbone, FrozenBackbone):
            self.rules = [ByShorterSide(backbone.size)]
        elif backbone.stride != CELL:  # else the backbone shares the localiser's picture
            self.rules.insert(0, InWholeCells(backbone.size, backbone.stride, backbone.convnet.least_input))

    def forward(self, image: Tensor) -> Sight:
        size = size_of(image)
        pictures = [rule(image, size.double()) for rule in self.rules]
        maps, scenes = self.convnet.map_and_scene(pictures[0][None])
        cells, pixels = maps[0].permute(1, 2, 0), pictures[-1]
        sight = Sight(cells, scenes[0], size.repeat(2), size_of(pixels).repeat(2))
        if self.localiser is None:
            return sight
        if len(pictures) > 1:
            cells = resampled(cells, pixels.shape[0] // CELL, pixels.shape[1] // CELL)
        [located] = self.localiser(cells[None], pixels[None])
        return sight._replace(located=best_cells(located, sight.zoom, sight.corners))


class _RegionProposalNetwork(nn.Module):
    def __init__(self, part: RegionProposalNetwork) -> None:
        super().__init__()
        self.part, self.first_anchors = part, anchor_grid(part.recipe.rpn, part.stride, 1, 1, part.device)

    def forward(self, sight: Sight) -> Tensor:
        cells = sight.cells
        ys, xs = torch.meshgrid(torch.arange(cells.shape[0]), torch.arange(cells.shape[1]), indexing="ij")
        shifts = self.part.stride * torch.stack([xs, ys, xs, ys], dim=2).float()
        anchors = (shifts[:, :, None] + self.first_anchors).flatten(0, 2)
        logits, offsets = self.part.logits_and_offsets(cells[None])
        boxes = self.part.best_boxes(clipped(decode(anchors, offsets[0]), sight.input_corners), logits[0])
        return clipped(boxes / sight.zoom, sight.corners)


class _RoiFeatures(nn.Module):
    def __init__(self, part: RoiFeatures) -> None:
        super().__init__()
        self.part = part

    def forward(self, sight: Sight, boxes: Tensor) -> Features:
        """Boxes that round to the same cells are computed once."""
        part = self.part
        distinct, which = part.cells_under(boxes * sight.zoom).unique(dim=0, return_inverse=True)
        pool5 = roi_pool(sight.cells, distinct, part.grid, part.mode)
        fc7 = part.dense.one_batch(pool5)[which]
        return Features(fc7, pool5[which] if part.refines_pool5 else fc7)


class _DenseProposer(nn.Module):
    def __init__(self, part: DenseProposer) -> None:
        super().__init__()
        self.part = part

    def forward(self, sight: Sight) -> Tensor:
        assert sight.located is not None
        return self.part.best_boxes(sight.located)


class _LocalisedFeatures(nn.Module):
    def __init__(self, part: LocalisedFeatures) -> None:
        super().__init__()
        self.part = part

    def forward(self, sight: Sight, boxes: Tensor) -> Features:
        assert sight.located is not None
        part, projected = self.part, self.part.projection(sight.cells)
        in_cells = boxes * (size_of(projected).repeat(2) / sight.corners)
        pool5 = torch.hstack(
            [part.appearance(projected, in_cells), part.circumstances(projected, sight.scene, in_cells)]
        )
        rows, log_priors = part.judged(sight.located, boxes, sight.zoom)
        return Features(pool5, pool5 if part.refines_pool5 else rows, log_priors)


#: Every proposer and kind of features that can be exported. Classifiers and refiners are traced as they are.
TRACEABLE: dict[type[Part], Callable[[Any], nn.Module]] = {
    RegionProposalNetwork: _RegionProposalNetwork,
    RoiFeatures: _RoiFeatures,
    DenseProposer: _DenseProposer,
    LocalisedFeatures: _LocalisedFeatures,
}
