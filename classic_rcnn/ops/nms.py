"""Greedy non-maximum suppression (paper, section 2.2), and box voting.

A card tries all pairs of boxes at once. A CPU does better with loops that skip most pairs, and that stop at a limit.
"""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from classic_rcnn import boxes as geometry
from classic_rcnn.errors import RcnnError
from classic_rcnn.ops.kernels import compiled

_PAIRS_AT_ONCE = 2**24  # in voting on a card


def nms(boxes: ArrayLike, scores: ArrayLike, iou: float) -> np.ndarray:
    """The indices of the boxes that survive, best first.

    A box goes when its IoU with a better survivor is over ``iou``. Equality survives. Ties keep their order.
    """
    corners, ranking = geometry.checked_boxes(boxes), np.asarray(scores, np.float64).copy()
    if ranking.shape != (len(corners),):
        raise RcnnError(f"scores must have shape ({len(corners)},), with one for each box; got {ranking.shape}")
    if not 0 <= iou <= 1:
        raise RcnnError(f"iou must be from 0 to 1; got {iou}")
    return suppress(torch.from_numpy(corners), torch.from_numpy(ranking), iou).numpy()


def suppress(
    boxes: Tensor, scores: Tensor, iou: float | Tensor, groups: Tensor | None = None, limit: int = 0
) -> Tensor:
    """:func:`nms` on tensors. A box removes only boxes of its own group. A ``limit`` over 0 caps the survivors."""
    if torch.jit.is_tracing():
        from classic_rcnn.ops.onnx_operators import suppress_in_graph

        return suppress_in_graph(boxes, scores, iou, groups, limit)
    order = scores.argsort(descending=True, stable=True)
    boxes, groups = boxes[order], torch.zeros_like(order) if groups is None else groups[order]
    if boxes.is_cuda:
        from torchvision.ops import batched_nms

        ranks = torch.arange(len(boxes), dtype=torch.float32, device=boxes.device)
        return order[batched_nms(boxes, -ranks, groups, iou)[: limit or None]]
    return order[_survivors(boxes.numpy(), groups.numpy(), float(iou), limit or len(boxes))]


def vote(kept: Tensor, boxes: Tensor, weights: Tensor, groups: Tensor, min_iou: float) -> Tensor:
    """Move each of ``boxes[kept]`` to the weighted mean of the boxes of its group that overlap it by ``min_iou``."""
    if not boxes.is_cuda:
        return torch.from_numpy(_vote(kept.numpy(), boxes.numpy(), weights.numpy(), groups.numpy(), float(min_iou)))
    batches = kept.split(_PAIRS_AT_ONCE // (len(boxes) + 1) + 1)
    return torch.cat([vote_at_once(some, boxes, weights, groups, min_iou) for some in batches])


def vote_at_once(kept: Tensor, boxes: Tensor, weights: Tensor, groups: Tensor, min_iou: float) -> Tensor:
    """:func:`vote` on a matrix of all the pairs. ``weights`` may have a row for each of ``kept``."""
    votes = weights * ((geometry.iou(boxes[kept], boxes) >= min_iou) & (groups[kept][:, None] == groups))
    return (votes @ boxes.double() / votes.sum(dim=1, keepdim=True)).float()


@compiled()
def _survivors(boxes: np.ndarray, groups: np.ndarray, threshold: float, limit: int) -> np.ndarray:
    """Each group's survivors form a chain: ``last`` has its latest, and ``before`` the one before each."""
    kept, count = np.empty(len(boxes), np.int64), 0
    last, before = np.full(groups.max() + 1 if len(groups) else 0, -1), np.empty(len(boxes), np.int64)
    for n in range(len(boxes)):
        rival = last[groups[n]]
        while rival >= 0 and _iou(boxes, rival, n) <= threshold:
            rival = before[rival]
        if rival < 0:
            before[n], last[groups[n]], kept[count] = last[groups[n]], n, n
            count += 1
            if count == limit:
                break
    return kept[:count]


@compiled()
def _vote(kept: np.ndarray, boxes: np.ndarray, weights: np.ndarray, groups: np.ndarray, min_iou: float) -> np.ndarray:
    moved = np.empty((len(kept), 4), np.float32)
    for k in range(len(kept)):
        total, votes = np.zeros(4), 0.0
        for n in range(len(boxes)):
            if groups[n] == groups[kept[k]] and _iou(boxes, kept[k], n) >= min_iou:
                total += weights[n] * boxes[n]
                votes += weights[n]
        moved[k] = total / votes
    return moved


@compiled(inline="always")
def _iou(boxes: np.ndarray, i: int, j: int) -> float:
    """One pair at a time, since a tiled image has too many candidates for a matrix of them all."""
    width = np.float64(min(boxes[i, 2], boxes[j, 2])) - max(boxes[i, 0], boxes[j, 0])
    height = np.float64(min(boxes[i, 3], boxes[j, 3])) - max(boxes[i, 1], boxes[j, 1])
    if width <= 0 or height <= 0:
        return 0.0
    first = (np.float64(boxes[i, 2]) - boxes[i, 0]) * (np.float64(boxes[i, 3]) - boxes[i, 1])
    second = (np.float64(boxes[j, 2]) - boxes[j, 0]) * (np.float64(boxes[j, 3]) - boxes[j, 1])
    return width * height / (first + second - width * height)
