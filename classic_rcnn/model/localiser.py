"""The localiser: a small network on a frozen backbone's map, which proposes boxes and tightens them.

The map knows what is in each cell, but its cells are 14 pixels wide. The localiser lets each cell see its
surroundings, doubles the resolution, and adds a look at the pixels themselves. On that *edge map* stand two heads.
The dense head gives a box for every cell, as in FCOS (Tian et al., 2019). The box head moves the sides of any box.
Boxes here are in the pixels of the network's input.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from classic_rcnn.boxes import sizes

CELL = 14  #: pixels across a cell of the map that the localiser reads. The edge map's cells are half as wide.
_CONTEXT, _EDGES, _HIDDEN = 96, 48, 256  # channels
_TYPICAL_REACH = 24.0  # pixels from a cell to a side of its box, where the head's output is 0
_LARGEST_STEP = 0.2  # an output of 1 moves a side by this share of the box
# Where the box head looks, along each axis, with the box from 0 to 1. The places are closest near the sides.
_PLACES = (-0.2, -0.07, 0.04, 0.16, 0.38, 0.62, 0.84, 0.96, 1.07, 1.2)


class Located(NamedTuple):
    """What the dense head says of one image. The last three have a row for each cell of the edge map."""

    edges: Tensor  #: ``(C, 2h, 2w)``
    boxes: Tensor
    objectness: Tensor  #: the logit of the box's IoU with the object that this cell answers for, if any
    classes: Tensor  #: logits for a softmax, which says what that object would be


class Localiser(nn.Module):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.narrow = _block(channels, _CONTEXT, size=1)
        self.context = nn.ModuleList(_block(_CONTEXT, _CONTEXT, dilation=dilation) for dilation in (1, 2, 4, 8))
        self.enlarge = nn.Conv2d(_CONTEXT, 4 * _EDGES, 1)
        patches = nn.Conv2d(3, _EDGES // 2, CELL // 2, stride=CELL // 2)
        self.stem = nn.Sequential(patches, nn.GroupNorm(4, _EDGES // 2), nn.SiLU(), _block(_EDGES // 2, _EDGES))
        self.sharpen = nn.ModuleList(_block(_EDGES, _EDGES) for _ in range(2))
        self.dense_head = nn.Conv2d(_EDGES, 5, 3, padding=1)
        self.class_head = nn.Conv2d(channels + _CONTEXT, classes, 1)
        self.box_layers = nn.Sequential(
            nn.Linear(_EDGES * len(_PLACES) ** 2, _HIDDEN),
            nn.LayerNorm(_HIDDEN),
            nn.SiLU(),
            nn.Linear(_HIDDEN, _HIDDEN),
            nn.SiLU(),
        )
        self.box_head = nn.Linear(_HIDDEN, 5)
        for head in (self.dense_head, self.class_head, self.box_head):
            for parameter in head.parameters():
                nn.init.normal_(parameter, std=0.002)
        self.dense_head.get_parameter("bias").data[4] = -4  # nearly every cell starts as background

    def forward(self, cells: Tensor, pixels: Tensor) -> list[Located]:
        """From float maps ``(N, h, w, C)``, and RGB ``(N, 14h, 14w, 3)`` that runs from 0 to 255."""
        cells, pixels = cells.permute(0, 3, 1, 2), ((pixels.float() - 115) / 58).permute(0, 3, 1, 2)
        context = self.narrow(cells)
        for layer in self.context:
            context = context + layer(context)
        edges = functional.pixel_shuffle(self.enlarge(context), 2) + self.stem(pixels)
        for layer in self.sharpen:
            edges = edges + layer(edges)

        outputs = _rows(self.dense_head(edges))
        reach, middles = _TYPICAL_REACH * outputs[..., :4].clamp(max=4.5).exp(), cell_centres(edges)
        boxes = torch.cat([middles - reach[..., :2], middles + reach[..., 2:]], dim=2)
        classes = self.class_head(torch.cat([cells, context], dim=1))
        classes = _rows(functional.interpolate(classes, scale_factor=2, mode="bilinear"))
        return list(map(Located, edges.float().unbind(), boxes.unbind(), outputs[..., 4].unbind(), classes.unbind()))

    def describe(self, edges: Tensor, boxes: Tensor) -> Tensor:
        """The row that the box head reads for each box: the edge map at 10 x 10 places, through two dense layers."""
        places, count = boxes.new_tensor(_PLACES)[:, None], len(_PLACES)
        points = (boxes[:, None, :2] + places * sizes(boxes)[:, None]) * (4 / CELL)
        xs, ys = points[..., 0] / edges.shape[2] - 1, points[..., 1] / edges.shape[1] - 1  # from -1 to 1 across the map
        grid = torch.stack([xs[:, None, :].expand(-1, count, -1), ys[:, :, None].expand(-1, -1, count)], dim=3)
        samples = functional.grid_sample(edges[None], grid.flatten(1, 2)[None], align_corners=False)[0]
        return self.box_layers(samples.transpose(0, 1).flatten(1)).float()

    def moved(self, rows: Tensor, boxes: Tensor) -> Tensor:
        """Each side moves by a share of the box, so the boxes may be in any unit."""
        steps = _LARGEST_STEP * self.box_head(rows)[:, :4].float().clamp(-2, 2)
        return boxes + steps * sizes(boxes).repeat(1, 2)

    def quality(self, rows: Tensor) -> Tensor:
        """The logit of the IoU that each box will have with an object, once it has been moved."""
        return self.box_head(rows)[:, 4].float()


def cell_centres(edges: Tensor) -> Tensor:
    """``(cells, 2)``: x and y of each cell of an edge map, row by row."""
    ys, xs = ((torch.arange(count, device=edges.device) + 0.5) * (CELL / 2) for count in edges.shape[-2:])
    return torch.stack(torch.meshgrid(ys, xs, indexing="ij")[::-1], dim=2).flatten(0, 1)


def _block(inputs: int, outputs: int, size: int = 3, dilation: int = 1) -> nn.Sequential:
    """Group norm, unlike batch norm, lets each image of a batch go to a thread of its own."""
    convolution = nn.Conv2d(inputs, outputs, size, padding=dilation * (size // 2), dilation=dilation, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(8, outputs), nn.SiLU())


def _rows(maps: Tensor) -> Tensor:
    return maps.float().permute(0, 2, 3, 1).flatten(1, 2)
