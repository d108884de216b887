"""One image's way through a detector: the model's own pass, with what goes between its parts kept."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from classic_rcnn.boxes import iou
from classic_rcnn.data.tiles import View, views_of
from classic_rcnn.detections import Detections, MinScore, thresholds
from classic_rcnn.detector import Detector
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.postprocess import Prediction
from classic_rcnn.model.tiling import finish, gather
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.threads import stream


class Lineage(NamedTuple):
    """One box and class, by its row in each of a :class:`ViewTrace`'s arrays."""

    label: int
    proposal: int
    scored: int
    candidate: int | None  #: None for a box that scored too low to be one


class Scored(NamedTuple):
    boxes: np.ndarray
    margins: np.ndarray  #: (boxes, classes)


class ViewTrace:
    """The steps within one view, in its own pixels."""

    def __init__(self, detector: Detector, whole: InputImage, view: View) -> None:
        self.view, self.input, kept = view, whole.cropped(view), dict[str, Any]()
        self.input.intermediates = kept
        #: Regressed, and before NMS.
        [self.candidates] = detector.model([self.input], suppress=False).by_image(1)
        self.pixels, self.maps, self.features = self.input.pixels, kept.pop("maps"), kept.pop("features")
        #: The model's intermediates, by name.
        self.arrays = {name: torch.as_tensor(value).cpu().numpy() for name, value in kept.items()}
        self.is_rescored = "moved boxes" in kept
        #: The proposals; and the same, or with rescoring the best of them, moved.
        self.first = self.scored = Scored(self.arrays["proposals"], self.arrays["margins"])
        self.sources = np.arange(len(self.first.boxes))  #: for each row of ``scored``, its row of ``first``
        if self.is_rescored:
            self.scored = Scored(self.arrays["moved boxes"], self.arrays["mean margins"])
            self.sources = self.arrays["moved from"]

    def lineage(self, label: int, proposal: int) -> Lineage:
        matches = np.flatnonzero((self.candidates.labels == label) & (self.candidates.origins == proposal))
        return Lineage(
            label, proposal, int((self.sources == proposal).argmax()), int(matches[0]) if len(matches) else None
        )


class Overlaps(NamedTuple):
    """Some candidates, and the IoU of each with one survivor."""

    found: Detections
    ious: np.ndarray


@dataclass(frozen=True, repr=False)
class Trace:
    """Boxes are in the image's pixels. The survivors, ``voted`` and ``final`` have a row in common, a *rank*."""

    detector: Detector
    image: np.ndarray
    min_scores: np.ndarray  #: for each class
    views: list[View]
    proposal_count: int  #: in all the views
    in_view: ViewTrace  #: of the view that the best survivor came from
    candidates: Detections  #: of all the views, with margins for scores
    kept: np.ndarray  #: each survivor's row among the candidates
    origins: np.ndarray  #: each survivor's proposal in the followed view; -1 if it came from another
    voted: np.ndarray  #: their boxes after voting
    final: Detections  #: what ``Detector.detect`` gives with no threshold

    def __repr__(self) -> str:
        return f"Trace(proposals={self.proposal_count}, {self.detections})"

    @property
    def survivors(self) -> Detections:
        """Of NMS, as they were among the candidates."""
        return self.candidates.select(self.kept)

    @property
    def detections(self) -> Detections:
        return self.final.above(self.min_scores)

    @property
    def followed(self) -> Lineage | None:
        """The best survivor; with none, the best proposal; with none, None."""
        if len(self.kept):
            return self.lineage(0)
        if not (margins := self.in_view.first.margins).size:
            return None
        row, label = divmod(int(margins.argmax()), margins.shape[1])
        return self.in_view.lineage(label, row)

    def lineage(self, rank: int) -> Lineage | None:
        """Where a survivor came from; None if that was another view."""
        origin = int(self.origins[rank])
        return None if origin < 0 else self.in_view.lineage(int(self.final.labels[rank]), origin)

    def scores(self, margins: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self.detector.model.classifier.scores(torch.tensor(margins), torch.tensor(labels)).numpy()

    def survivor(self, rank: int) -> Detections:
        return self.candidates.select(self.kept[[rank]])

    def rivals(self, rank: int) -> Overlaps:
        """The other candidates of a survivor's class."""
        survivor, rows = self.survivor(rank), np.arange(len(self.candidates))
        others = self.candidates.select((self.candidates.labels == survivor.labels[0]) & (rows != self.kept[rank]))
        return Overlaps(others, iou(others.boxes, survivor.boxes)[:, 0])

    def removed_by(self, rank: int) -> Overlaps:
        """The candidates that overlap this survivor too much, and that no better survivor had removed already."""
        limit, (rivals, ious) = resolved(self.detector.recipe.nms.iou), self.rivals(rank)
        order = np.argsort(-self.survivors.scores, kind="stable")  # NMS came before any second guess was lowered
        earlier = self.survivors.select(order[: np.flatnonzero(order == rank)[0]])
        better = earlier.boxes[earlier.labels == self.survivors.labels[rank]]
        removed = (ious > limit) & (iou(rivals.boxes, better) <= limit).all(axis=1)
        return Overlaps(rivals.select(removed), ious[removed])


def follow(detector: Detector, image: np.ndarray, min_score: MinScore | None = None) -> Trace:
    """Detect in an RGB array. ``min_score`` is the model's own threshold by default."""
    whole, model = InputImage.of(image), detector.model
    views = views_of(*whole.size, detector.recipe)

    def traced(view: View) -> ViewTrace:
        return ViewTrace(detector, whole, view)

    def summary(trace: ViewTrace) -> tuple[int, Prediction]:
        return len(trace.first.boxes), gather([trace.view], [trace.candidates])

    # The intermediates of all the tiles would fill the memory, so the followed tile goes through the model twice.
    only = traced(views[0]) if len(views) == 1 else None
    summaries = [summary(only)] if only else stream(lambda view: summary(traced(view)), views, torch.get_num_threads())
    counts, parts = zip(*summaries, strict=True)
    candidates, owners = Prediction.concatenate(parts), np.repeat(np.arange(len(views)), list(map(len, parts)))
    survivors, rows = model.suppress(candidates)
    order = survivors.scores.argsort(descending=True, stable=True)
    survivors, kept = survivors[order], rows[order].numpy()

    number = int(owners[kept[0]] if len(kept) else np.argmax(counts))
    # A tile is computed on one thread, as it was the first time, so that its numbers are the very same.
    [in_view] = [only] if only else stream(traced, [views[number]], workers=1)
    return Trace(
        detector=detector,
        image=image,
        min_scores=thresholds(detector.classes, min_score, detector.min_score),
        views=views,
        proposal_count=sum(counts),
        in_view=in_view,
        candidates=candidates.with_margins(),
        kept=kept,
        origins=np.where(owners[kept] == number, survivors.origins.numpy(), -1),
        voted=survivors.boxes.numpy(),
        final=replace(finish(model, whole, survivors), classes=detector.classes),
    )
