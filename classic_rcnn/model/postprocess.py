"""From scored boxes to detections, in the original's order: keep each class's best, regress, clip, then NMS."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from classic_rcnn.boxes import iou
from classic_rcnn.detections import Detections
from classic_rcnn.ops.batching import upload
from classic_rcnn.ops.nms import suppress, vote
from classic_rcnn.recipe.settings import Nms, resolved

VOTE_TEMPERATURE = 0.2  #: a box with a margin this much higher has e times the vote
SECOND_GUESS = 3.0  #: a second guess has a margin at least this far under 0
_BOXES_AT_ONCE = 2048


@dataclass(frozen=True)
class Prediction:
    """Detections in a batch of images, a row for each."""

    boxes: Tensor
    margins: Tensor
    scores: Tensor  #: from 0 to 1
    labels: Tensor
    images: Tensor  #: the number of each one's image in the batch
    origins: Tensor  #: the number of the proposal that each came from, counted through the batch

    def __getitem__(self, rows: Tensor) -> "Prediction":
        return Prediction(*(column[rows] for column in vars(self).values()))

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def concatenate(cls, parts: Sequence["Prediction"]) -> "Prediction":
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))

    def with_margins(self) -> Detections:
        """These rows of the host's as arrays, with their margins for scores."""
        return Detections(self.boxes.numpy(), self.margins.numpy(), self.labels.numpy())

    def by_image(self, count: int) -> list["Prediction"]:
        """Each image's rows, on the host. They leave a card in one copy."""
        table = torch.column_stack([column.double() for column in vars(self).values()]).cpu()
        found = Prediction(table[:, :4].float(), *table[:, 4:6].unbind(1), *table[:, 6:].long().unbind(1))
        return [found[found.images == number] for number in range(count)]


def best_rows(margins: Tensor, counts: Sequence[int], most: int) -> tuple[Tensor, Tensor]:
    """The best of ``(N, columns)`` margins for each image and column, and their rows: both ``(images, columns, most)``.

    ``counts`` says how many rows each image has. Where that is under ``most``, the margins end in -inf.
    """
    padded = pad_sequence(list(margins.split(list(counts))), batch_first=True, padding_value=-torch.inf)
    best, places = padded.transpose(1, 2).sort(dim=2, descending=True, stable=True)
    starts = upload(np.cumsum(counts) - np.array(counts), margins.device)
    return best[:, :, :most], places[:, :, :most] + starts[:, None, None]


def clip_to_images(boxes: Tensor, images: Tensor, sizes: Sequence[tuple[int, int]]) -> Tensor:
    corners = upload(np.tile(np.array(sizes, np.float32), 2), boxes.device)
    return torch.minimum(boxes.relu(), corners[images])


def non_maximum_suppression(found: Prediction, classes: int, settings: Nms) -> tuple[Prediction, Tensor]:
    """The survivors within each image and class, after any voting; and their rows in ``found``."""
    groups = found.images * classes + found.labels
    kept = suppress(found.boxes, found.margins, resolved(settings.iou), groups)
    if (vote_iou := resolved(settings.vote_iou)) == 1 or len(kept) == 0:
        return found[kept], kept
    # Margins count from their group's best, which is the first of its group among the survivors.
    ordered, order = groups[kept].sort(stable=True)
    best = found.margins[kept[order[torch.searchsorted(ordered, groups)]]]
    weights = ((found.margins - best).double() / VOTE_TEMPERATURE).clamp(min=-100).exp()
    return replace(found[kept], boxes=vote(kept, found.boxes, weights, groups, vote_iou)), kept


def one_class_an_object(found: Prediction, sharing: Tensor, least_iou: float) -> Tensor:
    """The margins, lowered for each box that a higher-scoring box of another class overlaps by more than ``least_iou``.

    Such a box is a second guess at the same object. It falls far below any useful threshold, but it is kept, since AP
    gives credit for a right second guess. ``sharing`` spares the pairs of classes that may share a box.
    """

    def is_beaten(some: Prediction, others: Prediction) -> Tensor:
        rivals = (some.scores[:, None] < others.scores) & (some.images[:, None] == others.images)
        rivals = rivals & ~sharing[some.labels][:, others.labels]
        return (rivals & (iou(some.boxes, others.boxes) > least_iou)).any(dim=1)

    if torch.jit.is_tracing() or len(found) <= _BOXES_AT_ONCE:
        beaten = is_beaten(found, found)
    else:  # a tiled image has too many for all the pairs, so they go in bands from the top down
        beaten, tops, bottoms = torch.zeros_like(found.labels, dtype=torch.bool), found.boxes[:, 1], found.boxes[:, 3]
        for rows in tops.argsort().split(_BOXES_AT_ONCE // 4):
            reach = (bottoms - tops)[rows].max() * (1 / max(least_iou, 1e-6) - 1)  # a rival's top is no farther off
            beaten[rows] = is_beaten(
                found[rows], found[(tops >= tops[rows[0]] - reach) & (tops <= tops[rows[-1]] + reach)]
            )
    return torch.where(beaten, found.margins.clamp(max=0) - SECOND_GUESS, found.margins)
