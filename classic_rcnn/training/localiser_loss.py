"""What the localiser is asked to get right in one image."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from classic_rcnn.boxes import centres, iou, sizes
from classic_rcnn.data.views import Truth
from classic_rcnn.model.localiser import Localiser, Located, cell_centres
from classic_rcnn.ops.batching import upload
from classic_rcnn.training.matching import best_match

_CELLS_AN_OBJECT = 9
_LEAST_SIDE = 9.0  # pixels; a smaller object is matched as if it had this side, so that some cell lies in it
_BOXES_AN_OBJECT, _MOST_BOXES, _LIKELY_BOXES = 10, 96, 12  # that the box head practises on, in one image
_JITTER, _NEAR_ENOUGH = 0.1, 0.4


def image_loss(localiser: Localiser, located: Located, truth: Truth, rng: np.random.Generator) -> Tensor:
    """A sum over the image's objects, which the caller divides by the objects of the whole batch."""
    cells, owners, merits = assign_cells(located, truth.boxes)
    objects, weights = truth.boxes[owners], (merits + 0.1) / (0.7 * _CELLS_AN_OBJECT)
    placing = 1 - overlaps(located.boxes[cells], objects)[1]
    naming = functional.cross_entropy(located.classes[cells], truth.labels[owners], reduction="none")
    dense = (weights * (2 * placing + 0.5 * naming)).sum() + _objectness_loss(located, cells, merits, truth.ignored)
    return dense + _box_head_loss(localiser, located, truth, cells, objects, rng)


@torch.no_grad()
def assign_cells(located: Located, objects: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The cells that answer for an object; the number of each one's object; and the objectness that each should have.

    An object takes the nine cells inside it that are nearest its centre and already give the best boxes for it, as in
    TOOD (Feng et al., 2021). Its best cell should score the best IoU of the nine, and the others less.
    """
    if len(objects) == 0:
        nothing = torch.zeros(0, dtype=torch.int64, device=objects.device)
        return nothing, nothing, nothing.float()
    middles, sides = cell_centres(located.edges), sizes(objects).clamp(min=_LEAST_SIDE)
    across, down = ((middles[:, n] - centres(objects)[:, n, None]) / sides[:, n, None] for n in (0, 1))
    owners, cells = ((across.abs() < 0.5) & (down.abs() < 0.5)).nonzero().unbind(1)
    fit, fitness = torch.zeros_like(across), torch.zeros_like(across)
    fit[owners, cells] = own = overlaps(located.boxes[cells], objects[owners])[0]
    fitness[owners, cells] = (own**2 + 0.01) * (-6 * (across[owners, cells] ** 2 + down[owners, cells] ** 2)).exp()

    best, cells = fitness.topk(min(_CELLS_AN_OBJECT, len(middles)), dim=1)
    merits = best / (best[:, :1] + 1e-9) * (fit.gather(1, cells) * (best > 0)).amax(dim=1, keepdim=True)
    owners = torch.arange(len(objects), device=cells.device)[:, None].expand_as(cells)
    claims = torch.zeros_like(middles[:, 0]).scatter_reduce(0, cells.flatten(), best.flatten(), "amax")
    won = (best > 0) & (best == claims[cells])  # a cell that two objects want goes to the one that it fits better
    return cells[won], owners[won], merits[won]


def overlaps(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The IoU of each box with the box in the same row, and the generalised IoU, which has a slope if they miss."""
    shared = _area(torch.minimum(a[:, 2:], b[:, 2:]) - torch.maximum(a[:, :2], b[:, :2]))
    union = _area(sizes(a)) + _area(sizes(b)) - shared + 1e-6
    hull = _area(torch.maximum(a[:, 2:], b[:, 2:]) - torch.minimum(a[:, :2], b[:, :2])) + 1e-6
    return shared / union, shared / union - (hull - union) / hull


def _area(sides: Tensor) -> Tensor:
    width, height = sides.relu().unbind(1)
    return width * height


def _objectness_loss(located: Located, cells: Tensor, merits: Tensor, ignored: Tensor) -> Tensor:
    """The quality focal loss (Li et al., 2020): cross-entropy that hardly counts the cells that are nearly right."""
    logits, middles = located.objectness, cell_centres(located.edges)
    targets = torch.zeros_like(logits).index_put((cells,), merits)
    is_ignored = ((middles >= ignored[:, None, :2]) & (middles <= ignored[:, None, 2:])).all(dim=2).any(dim=0)
    losses = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (losses * (logits.sigmoid() - targets) ** 2 * ((targets > 0) | ~is_ignored)).sum() / (_CELLS_AN_OBJECT / 2)


def _box_head_loss(
    localiser: Localiser, located: Located, truth: Truth, cells: Tensor, objects: Tensor, rng: np.random.Generator
) -> Tensor:
    """It learns to move boxes that are near an object onto it, and to tell how well any box will then fit."""
    boxes = _practice_boxes(located, cells, objects, min(_BOXES_AN_OBJECT * len(truth.boxes), _MOST_BOXES), rng)
    rows = localiser.describe(located.edges, boxes)
    moved = localiser.moved(rows, boxes)
    (nearest, before), after = best_match(boxes, truth.boxes), best_match(moved.detach(), truth.boxes)[1].float()
    counts = ~(iou(truth.ignored, boxes) > _NEAR_ENOUGH).any(dim=0)
    judging = functional.binary_cross_entropy_with_logits(localiser.quality(rows), after, reduction="none")
    loss = (judging * counts).mean()
    if len(truth.boxes):
        targets, is_near = truth.boxes[nearest], before > _NEAR_ENOUGH
        errors = ((moved - targets) / sizes(targets).clamp(min=2).repeat(1, 2)).abs().sum(dim=1)
        loss = loss + ((2 * (1 - overlaps(moved, targets)[1]) + errors) * is_near).sum() / is_near.sum().clamp(min=1)
    return max(len(truth.boxes), 1) * loss


@torch.no_grad()
def _practice_boxes(located: Located, cells: Tensor, objects: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """The dense head's boxes for objects, the objects' own boxes with noise, and some that it scores highly."""
    device, count = cells.device, count * (len(cells) > 0)
    picks = upload(rng.integers(max(len(cells), 1), size=count), device)
    noise = upload(rng.normal(0, _JITTER, (count // 2, 4)).clip(-0.3, 0.3).astype(np.float32), device)
    shaken = objects[picks[: count // 2]]
    chances = located.objectness.sigmoid() ** 2 / upload(rng.exponential(size=len(located.boxes)), device)
    likely = chances.topk(min(_LIKELY_BOXES, len(chances))).indices  # a draw in proportion to the squared score
    proposed = located.boxes[torch.cat([cells[picks[count // 2 :]], likely])]
    return torch.cat([shaken + noise * sizes(shaken).repeat(1, 2), proposed])
