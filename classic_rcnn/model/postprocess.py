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
_PAIRS_AT_ONCE = 2**22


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
    """The margins, lowered for each box that a better box of another class overlaps by more than ``least_iou``.

    Such a box is a second guess at the same object. It falls far below any useful threshold, but it is kept, since AP
    gives credit for a right second guess. ``sharing`` spares the pairs of classes that may share a box.
    """

    def is_beaten(rows: Tensor) -> Tensor:
        some = found[rows]
        rivals = (some.margins[:, None] < found.margins) & (some.images[:, None] == found.images)
        return (rivals & ~sharing[some.labels][:, found.labels] & (iou(some.boxes, found.boxes) > least_iou)).any(dim=1)

    rows = torch.arange(found.labels.shape[0], device=found.labels.device)
    batches = [rows] if torch.jit.is_tracing() else rows.split(_PAIRS_AT_ONCE // (len(found) + 1) + 1)
    beaten = torch.cat([is_beaten(some) for some in batches])
    return torch.where(beaten, found.margins.clamp(max=0) - SECOND_GUESS, found.margins)
