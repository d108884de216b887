"""One image's way through a detector: the detector's own steps, with what passes between them kept."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from classic_rcnn import postprocess
from classic_rcnn.boxes import iou
from classic_rcnn.data.tiles import View, views_of
from classic_rcnn.detections import Detections
from classic_rcnn.detector import Detector, Scored
from classic_rcnn.extractors import Regions
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.threads import on_one_thread, stream


class Lineage(NamedTuple):
    """One box and class, by its row in each of a :class:`Look`'s arrays."""

    label: int
    proposal: int  #: in ``regions.boxes`` and ``first``
    scored: int
    candidate: int | None  #: None for a box that scored too low to be one


@dataclass(frozen=True)
class Look:
    """The steps within one view, in its own pixels."""

    view: View
    pixels: np.ndarray
    regions: Regions
    first: Scored  #: the proposals
    scored: Scored  #: the same; or with rescoring, the best of them, moved
    sources: np.ndarray  #: for each row of ``scored``, its row of ``first``
    candidates: Detections  #: regressed, with margins for scores
    rows: np.ndarray  #: for each candidate, its row of ``scored``

    @property
    def is_rescored(self) -> bool:
        return self.scored is not self.first

    def lineage(self, survivor: Detections) -> Lineage | None:
        """Where one survivor of NMS came from; None if that was another view."""
        if (index := _find(survivor, self.candidates, self.view.origin)) is None:
            return None
        row = int(self.rows[index])
        return Lineage(int(survivor.labels[0]), int(self.sources[row]), row, index)


class Overlaps(NamedTuple):
    """Some candidates, and the IoU of each with one survivor."""

    found: Detections
    ious: np.ndarray


@dataclass(frozen=True)
class Trace:
    """Boxes are in the image's pixels. ``survivors``, ``voted`` and ``final`` have a row in common, a *rank*."""

    detector: Detector
    image: np.ndarray
    min_score: float
    views: list[View]
    proposal_count: int  #: in all the views
    look: Look  #: at the view that the best survivor came from
    candidates: Detections  #: of all the views, with margins for scores
    survivors: Detections  #: of NMS, as they were among the candidates
    voted: np.ndarray  #: their boxes after voting
    final: Detections  #: what ``Detector.detect`` gives with no threshold

    @property
    def detections(self) -> Detections:
        return self.final.above(self.min_score)

    @property
    def followed(self) -> Lineage | None:
        """The best survivor; with none, the best proposal; with none, None."""
        if len(self.survivors):
            return self.look.lineage(self.survivor(0))
        if not (margins := self.look.first.margins).size:
            return None
        row, label = divmod(int(margins.argmax()), margins.shape[1])
        return Lineage(label, row, int((self.look.sources == row).argmax()), None)

    def survivor(self, rank: int) -> Detections:
        return self.survivors.select(np.array([rank]))

    def rivals(self, rank: int) -> Overlaps:
        """The other candidates of a survivor's class."""
        survivor = self.survivor(rank)
        own = self.candidates.select(self.candidates.labels == survivor.labels[0])
        others = own.select(np.arange(len(own)) != _find(survivor, own))
        return Overlaps(others, iou(others.boxes, survivor.boxes)[:, 0])

    def removed_by(self, rank: int) -> Overlaps:
        """The candidates that overlap this survivor too much, and that no better survivor had removed already."""
        limit, (rivals, ious) = resolved(self.detector.recipe.nms.iou), self.rivals(rank)
        better = self.survivors.boxes[:rank][self.survivors.labels[:rank] == self.survivors.labels[rank]]
        removed = (ious > limit) & (iou(rivals.boxes, better) <= limit).all(axis=1)
        return Overlaps(rivals.select(removed), ious[removed])


def follow(detector: Detector, image: np.ndarray, min_score: float | None = None) -> Trace:
    """Detect in an RGB array. ``min_score`` is the model's own threshold by default."""

    @lru_cache(maxsize=1)  # the regions of all the tiles would fill the memory, so the followed one is seen twice
    def regions_of(view: View) -> Regions:
        return detector.regions(view.crop(image))

    def glance(view: View) -> tuple[int, Detections]:
        regions = regions_of(view)
        return len(regions.boxes), detector.candidates(regions, view)

    def look_at(view: View) -> Look:
        return _look(detector, view, view.crop(image), regions_of(view))

    recipe = detector.recipe
    views = views_of(image.shape[1], image.shape[0], recipe)
    glances = [glance(views[0])] if len(views) == 1 else list(stream(glance, views, torch.get_num_threads()))
    counts, parts = zip(*glances, strict=True)
    final = detector.merge(parts, lambda: image)

    # NMS gives class after class. Sorting by score keeps each class's order, so it can be undone.
    ranked = np.argsort(np.argsort(final.labels, kind="stable"))
    survivors = postprocess.suppress(parts, recipe.override({"nms.vote_iou": 1.0}).nms).select(ranked)
    voted = postprocess.suppress(parts, recipe.nms).boxes[ranked]

    view = views[int(np.argmax(counts))]
    if len(survivors):
        best = survivors.select(np.array([0]))
        view = next(view for view, part in zip(views, parts, strict=True) if _find(best, part) is not None)
    # A tile is computed on one thread, as it was the first time, so that its numbers are the very same.
    look = look_at(view) if len(views) == 1 else on_one_thread(look_at, view)
    threshold = detector.min_score if min_score is None else min_score
    return Trace(
        detector, image, threshold, views, sum(counts), look, Detections.concatenate(parts), survivors, voted, final
    )


def _look(detector: Detector, view: View, pixels: np.ndarray, regions: Regions) -> Look:
    recipe = detector.recipe
    first = scored = detector.scored(regions, view.size)
    sources = np.arange(len(regions.boxes))
    if scored.boxes is not regions.boxes:
        first = replace(detector, recipe=recipe.override({"regression.rescore": False})).scored(regions, view.size)
        _, sources = postprocess.most_promising(first.boxes, first.margins, recipe.nms)
    found, rows = postprocess.candidates(scored.boxes, scored.margins, recipe.nms)
    moved = postprocess.regress(found, rows, scored.features, detector.heads, view.size)
    return Look(view, pixels, regions, first, scored, sources, moved, rows)


def _find(one: Detections, among: Detections, shift: np.ndarray | int = 0) -> int | None:
    """The first row of ``among`` that is the same detection, once its box is shifted."""
    alike = np.flatnonzero((among.scores == one.scores[0]) & (among.labels == one.labels[0]))
    same = alike[(among.boxes[alike] + shift == one.boxes[0]).all(axis=1)]
    return int(same[0]) if len(same) else None
