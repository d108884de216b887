"""The steps from the regions' scores to the detections."""

from typing import Any

import numpy as np
import torch

from classic_rcnn.boxes import encode, iou
from classic_rcnn.detections import Detections
from classic_rcnn.model.heads import BoxRegressor, EdgeSnapper
from classic_rcnn.model.localiser_parts import BoxHead
from classic_rcnn.ops.batching import upload
from classic_rcnn.ops.warping import warp
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.report.drawing import Colour, class_colour
from classic_rcnn.report.explain.pictures import WHITE, YELLOW, Picture
from classic_rcnn.report.explain.step import RIVAL_COLOURS, SOME, Step, crowd
from classic_rcnn.report.explain.trace import Lineage, Trace

_FEW = 8  # rows of a table
_CASES = 3  # survivors that are shown with the boxes that they removed


def best_proposals(trace: Trace, count: int) -> Detections:
    """The followed view's best-scoring proposals, each with its best class and its score for that."""
    boxes, margins = trace.in_view.first
    labels = margins.argmax(axis=1)
    found = Detections(boxes, trace.scores(margins.max(axis=1), labels), labels)
    return found.select(np.argsort(-found.scores, kind="stable")[:count])


def scores(trace: Trace, followed: Lineage) -> Step:
    (boxes, margins), pixels = trace.in_view.first, trace.in_view.pixels
    best, own = best_proposals(trace, SOME), margins[followed.proposal]
    labels = np.argsort(-own, kind="stable")
    labels = labels[np.isfinite(own[labels])]  # a class that had no examples has no margin
    own_scores = trace.scores(own[labels], labels)
    order = np.argsort(-margins[:, followed.label], kind="stable")
    places = np.unique(np.geomspace(1, len(order), 6).round().astype(int))
    samples = warp(pixels, boxes[order[places - 1]], mode="square-pad", size=160, context=0, mean=(243, 245, 249))
    lighter = [(r + (255 - r) // 3, g + (255 - g) // 3, b + (255 - b) // 3) for r, g, b in _colours(best)]
    return {
        "picture": Picture.of(pixels).dimmed().boxed(best.boxes, lighter, "plain"),
        "count": len(best),
        "labels": list(dict.fromkeys(best.labels.tolist())),
        "rows": list(zip(labels, own[labels], own_scores, strict=True))[:_FEW],
        "priors": trace.in_view.arrays.get("localiser scores"),
        "background": max(1 - own_scores.sum(), 0),  # has a meaning under a softmax
        "samples": [
            (place, Picture.of(sample), margins[order[place - 1], followed.label])
            for place, sample in zip(places, samples, strict=True)
        ],
    }


def rescoring(trace: Trace, followed: Lineage) -> Step:
    view = trace.in_view
    if not view.is_rescored:
        return None
    first = view.first.margins[followed.proposal, followed.label]
    mean = view.scored.margins[followed.scored, followed.label]
    before, after = view.first.boxes[view.sources], view.scored.boxes
    backdrop = Picture.of(view.pixels).dimmed()
    return {
        "count": min(len(after), SOME),
        "before": backdrop.boxed(before[:SOME], WHITE, "plain"),
        "after": backdrop.boxed(after[:SOME], YELLOW, "plain"),
        "followed": _move(view.pixels, before[[followed.scored]], after[[followed.scored]]),
        "margins": (first, 2 * mean - first, mean),
    }


def regression(trace: Trace, followed: Lineage) -> Step:
    view, refiner = trace.in_view, trace.detector.model.refiner
    if not isinstance(refiner, BoxRegressor | BoxHead) or followed.candidate is None:
        return None
    ranks = range(len(trace.survivors))[: np.clip(len(trace.detections), _CASES, SOME)]
    shown = [line for line in map(trace.lineage, ranks) if line is not None]  # the followed box is the first
    before = view.scored.boxes[[line.scored for line in shown]]
    after = view.candidates.with_margins().select(np.array([line.candidate for line in shown]))
    box, rows = view.scored.boxes[[followed.scored]], torch.tensor([followed.scored], device=refiner.device)
    labels = torch.full_like(rows, followed.label)
    unclipped = refiner(view.features, upload(view.scored.boxes, refiner.device), rows, labels).cpu().numpy()
    return {
        "all": Picture.of(view.pixels).dimmed().boxed(before, WHITE, "dashed").boxed(after.boxes, YELLOW, "plain"),
        "count": len(shown),
        "followed": _move(view.pixels, before[:1], after.boxes[:1]),
        "offsets": encode(box, unclipped)[0],
        "before": before[0],
        "after": after.boxes[0],
        "iou": iou(before[:1], after.boxes[:1]).item(),
    }


def suppression(trace: Trace) -> Step:
    if not len(trace.survivors):
        return None
    label, backdrop = trace.survivors.labels[0], Picture.of(trace.image).dimmed()
    before, after = (found.boxes[found.labels == label] for found in (trace.candidates, trace.survivors))
    reported = (trace.detections.labels == label).sum()
    # The best detection of each class, and then the next best survivors.
    leaders = np.sort(np.unique(trace.detections.labels, return_index=True)[1])
    ranks = list(dict.fromkeys([*leaders, *range(len(trace.survivors))[:_CASES]]))[:_CASES]
    return {
        "counts": (len(before), len(after), reported),
        "before": crowd(backdrop, before),
        "after": backdrop.boxed(after[reported:], WHITE, "faint").boxed(after[:reported], YELLOW),
        "cases": [_case(trace, rank) for rank in sorted(ranks)],
    }


def _case(trace: Trace, rank: int) -> dict[str, Any]:
    """One survivor, and a few of the boxes that it removed, from the nearest to the farthest."""
    survivor, (removed, ious) = trace.survivor(rank), trace.removed_by(rank)
    spread = np.linspace(0, len(ious) - 1, min(len(ious), len(RIVAL_COLOURS))).round().astype(int)
    picked = np.argsort(-ious, kind="stable")[spread]
    shown = removed.select(picked)
    picture = Picture.around(trace.image, np.vstack([survivor.boxes, shown.boxes])).dimmed()
    their_scores = trace.scores(shown.scores, shown.labels)
    return {
        "rank": rank,
        "picture": picture.boxed(survivor.boxes, WHITE).boxed(shown.boxes, RIVAL_COLOURS, "dashed"),
        "count": len(removed),
        "rows": list(zip(RIVAL_COLOURS, their_scores, ious[picked], strict=False)),
    }


def second_guesses(trace: Trace) -> Step:
    """The survivors whose score fell because a better box of another class is on the same object."""
    if trace.detector.recipe.nms.between_classes == 1 or not len(survivors := trace.survivors):
        return None
    before = trace.scores(survivors.scores, survivors.labels)
    lowered = np.flatnonzero(~np.isclose(before, trace.final.scores, rtol=1e-3, atol=0))
    shown = lowered[np.argsort(-before[lowered], kind="stable")[:_CASES]]
    return {"count": len(lowered), "rows": [(rank, before[rank]) for rank in shown]}


def voting(trace: Trace) -> Step:
    least = resolved(trace.detector.recipe.nms.vote_iou)
    if least == 1 or not len(trace.survivors):
        return None
    (rivals, ious), kept = trace.rivals(0), trace.survivors.boxes[:1]
    voters = np.vstack([kept, rivals.boxes[ious >= least]])
    return {
        "voters": crowd(Picture.around(trace.image, voters).dimmed(), voters),
        "count": len(voters),
        "followed": _move(trace.image, kept, trace.voted[:1]),
        "iou": iou(kept, trace.voted[:1]).item(),
    }


def snapping(trace: Trace) -> Step:
    if not isinstance(trace.detector.model.refiner, EdgeSnapper) or not len(trace.survivors):
        return None
    before, after = trace.voted[:1], trace.final.boxes[:1]
    return {"followed": _move(trace.image, before, after), "before": before[0], "after": after[0]}


def result(trace: Trace) -> Step:
    found, classes = trace.detections, trace.detector.classes
    texts = [str(rank + 1) for rank in range(min(len(found), SOME))]
    if len(found) <= _CASES:
        texts = [f"{n} · {classes[label]}" for n, label in zip(texts, found.labels, strict=True)]
    return {
        "picture": Picture.of(trace.image).boxed(found.boxes, _colours(found), "bold", texts),
        "listed": min(len(found) + _CASES, len(trace.final)),
    }


def _move(image: np.ndarray, before: np.ndarray, after: np.ndarray) -> Picture:
    return Picture.around(image, np.vstack([before, after])).boxed(before, WHITE, "dashed").boxed(after, YELLOW)


def _colours(found: Detections) -> list[Colour]:
    return [class_colour(label) for label in found.labels]
