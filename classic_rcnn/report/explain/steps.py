"""Each step of the page: its pictures and figures, or None where this model or image has no such step."""

from typing import Any, get_args

import msgspec
import numpy as np

from classic_rcnn.arrays import Arrays
from classic_rcnn.boxes import centres, decode, from_centres, iou, sizes
from classic_rcnn.detections import Detections
from classic_rcnn.features.pooled import PooledRegions
from classic_rcnn.features.warped import WarpedExtractor, warp_for
from classic_rcnn.features.warping import warp
from classic_rcnn.proposals.modes import MODES
from classic_rcnn.proposals.native import first_hierarchy
from classic_rcnn.proposals.search import shrink
from classic_rcnn.report.drawing import Colour, class_colour
from classic_rcnn.report.explain.merging import moments_of, painted_regions, region_boxes
from classic_rcnn.report.explain.pictures import WHITE, YELLOW, Picture, heat, palette_for
from classic_rcnn.report.explain.trace import Lineage, Trace
from classic_rcnn.settings import WarpMode, resolved
from classic_rcnn.successors.extractor import RoiRegions
from classic_rcnn.successors.trunk import STRIDE

Step = dict[str, Any] | None

_FEW, _SOME = 8, 40  # rows of a table or boxes to tell apart; boxes to see at a glance
_CASES = 3  # survivors that are shown with the boxes that they removed
_RIVAL_COLOURS: list[Colour] = [YELLOW, (255, 110, 150), (90, 220, 255), (110, 235, 140)]


def tiles(trace: Trace) -> Step:
    if len(trace.views) == 1:
        return None
    windows = np.array([view.window for view in trace.views[1:]])
    shares = 0.98 - 0.02 * (np.arange(len(windows)) % 5)  # which parts the sides that tiles have in common
    drawn = from_centres(centres(windows), sizes(windows) * shares[:, None])
    picture = Picture.of(trace.image).dimmed().boxed(drawn, _varied(len(windows)), "plain")
    return {"picture": picture.boxed(np.array([trace.look.view.window]), YELLOW), "size": trace.views[1].size}


def search(trace: Trace) -> Step:
    recipe = trace.detector.recipe
    if recipe.has_rpn or len(trace.look.regions.boxes) == 0:
        return None
    mode, searched = MODES[recipe.proposals.mode], shrink(trace.look.pixels, recipe.proposals.size)
    backdrop, moments = Picture.of(searched).dimmed(), []
    for labels in moments_of(*first_hierarchy(searched, mode)):
        boxes = region_boxes(labels)
        painted = Picture.of(painted_regions(searched, labels))
        moments.append({"count": len(boxes), "regions": painted, "boxes": _crowd(backdrop, boxes)})
    return {
        "moments": moments,
        "size": searched.shape[1::-1],
        "mode": mode,
        "hierarchies": len(mode.colour_spaces) * len(mode.ks) * len(mode.measures),
    }


def feature_map(trace: Trace, arrays: Arrays) -> Step:
    if (cells := arrays.get("projected map", arrays.get("feature map"))) is None:
        return None
    return {
        "input": Picture.of(arrays.get("network input", trace.look.pixels)),
        "colours": Picture.of(palette_for(cells)(cells), cells=True),
    }


def rpn(trace: Trace, arrays: Arrays) -> Step:
    if "anchors" not in arrays:
        return None
    anchors, objectness, seen = arrays["anchors"], arrays["objectness"], arrays["network input"]
    by_cell = objectness.reshape(*arrays["feature map"].shape[:2], -1)
    best, each = np.array([objectness.argmax()]), by_cell.shape[2]
    middle = anchors.reshape(*by_cell.shape, 4)[by_cell.shape[0] // 2, by_cell.shape[1] // 2]
    moved = decode(anchors[best], arrays["anchor offsets"][best])
    backdrop = Picture.of(seen).dimmed()
    close = Picture.around(seen, np.vstack([anchors[best], moved])).dimmed()
    return {
        "each": each,
        "anchors": backdrop.boxed(middle, [_RIVAL_COLOURS[n % 3] for n in range(each)], "plain"),
        "objectness": Picture.of(heat(by_cell.max(axis=2)), cells=True),
        "moved": close.boxed(anchors[best], WHITE, "dashed").boxed(moved, YELLOW),
        "best": objectness[best[0]],
        "stride": STRIDE,
    }


def proposals(trace: Trace, followed: Lineage) -> Step:
    boxes, backdrop = trace.look.regions.boxes, Picture.of(trace.look.pixels)
    return {
        "first_count": min(len(boxes), _SOME),
        "first": backdrop.dimmed().boxed(boxes[:_SOME], _varied(_SOME), "plain"),
        "all": _crowd(backdrop.dimmed(), boxes),
        "followed": backdrop.boxed(boxes[[followed.proposal]], YELLOW),
        "box": boxes[followed.proposal],
    }


def warps(trace: Trace, followed: Lineage) -> Step:
    """The model's own crops, or where it warps nothing, the paper's."""
    extractor, pixels, box = trace.detector.extractor, trace.look.pixels, trace.look.regions.boxes[[followed.proposal]]
    settings = trace.detector.recipe.warp
    inner = np.array([[settings.context] * 2 + [settings.size - settings.context] * 2])

    def crop(mode: WarpMode) -> Picture:
        if isinstance(extractor, WarpedExtractor):
            [square] = warp_for(extractor.network, pixels, box, msgspec.structs.replace(settings, mode=mode))
        else:
            [square] = warp(pixels, box, mode=mode, size=settings.size, context=settings.context, fill=settings.fill)
        return Picture.of(square).boxed(inner, WHITE, "dashed")

    crops = {mode: crop(mode) for mode in get_args(WarpMode)}
    is_square = sizes(box).max() < 1.15 * sizes(box).min()
    return {"box": Picture.around(pixels, box).boxed(box, YELLOW), "crops": crops, "is_square": is_square}


def activations(arrays: Arrays) -> Step:
    """The channels of a warped box's pool5 that answer most strongly."""
    if "crops" not in arrays:
        return None
    pool5 = arrays["pool5"]
    strongest = np.argsort(-pool5.max(axis=(0, 1)), kind="stable")[:5]
    return {
        "crop": Picture.of(arrays["crops"]),
        "channels": {int(c): Picture.of(heat(pool5[..., c], pool5.max()), cells=True) for c in strongest},
        "zeros": (pool5 == 0).mean(),
    }


def pooling(trace: Trace, followed: Lineage, arrays: Arrays) -> Step:
    regions, recipe, channel = trace.look.regions, trace.detector.recipe, None
    box = regions.boxes[[followed.proposal]]
    if isinstance(regions, PooledRegions):
        on_map, palette = box * regions.to_cells, palette_for(arrays["projected map"])
        read = from_centres(centres(on_map), sizes(on_map) * (1 + 2 * recipe.pooling.context))
        # The rows hold the cells' means divided by the grid's side.
        whole, pooled = palette(arrays["projected map"]), palette(arrays["pooled"] * recipe.pooling.grid)
    elif isinstance(regions, RoiRegions):
        on_map = read = regions.cells[[followed.proposal]]
        if recipe.roi.pooling == "max":  # whole cells, both ends included
            read[:, 2:] = np.maximum(read[:, 2:], read[:, :2]) + 1
        channel = int(arrays["pool5"].std(axis=(0, 1)).argmax())
        top = arrays["pool5"][..., channel].max()
        whole, pooled = (heat(arrays[name][..., channel], top) for name in ("feature map", "pool5"))
    else:
        return None
    grid = len(pooled)
    return {
        "box": Picture.around(trace.look.pixels, box).boxed(box, YELLOW),
        "map": Picture.around(whole, read, cells=True).gridded(read, grid).boxed(on_map, YELLOW),
        "pooled": Picture.of(pooled, cells=True).gridded(np.array([[0, 0, grid, grid]]), grid),
        "cells": sizes(on_map)[0],
        "grid": grid,
        "channel": channel,
    }


def best_proposals(trace: Trace, count: int) -> Detections:
    """The followed view's best-scoring proposals, each with its best class and its score for that."""
    boxes, _, margins = trace.look.first
    labels = margins.argmax(axis=1)
    found = Detections(boxes, trace.detector.heads.scores(margins.max(axis=1), labels), labels)
    return found.select(np.argsort(-found.scores, kind="stable")[:count])


def scores(trace: Trace, followed: Lineage) -> Step:
    (boxes, _, margins), heads, pixels = trace.look.first, trace.detector.heads, trace.look.pixels
    best, own = best_proposals(trace, _SOME), margins[followed.proposal]
    labels = np.argsort(-own, kind="stable")
    labels = labels[np.isfinite(own[labels])]  # a class that had no examples has no margin
    own_scores = heads.scores(own[labels], labels)
    order = np.argsort(-margins[:, followed.label], kind="stable")
    places = np.unique(np.geomspace(1, len(order), 6).round().astype(int))
    samples = warp(pixels, boxes[order[places - 1]], mode="square-pad", size=160, context=0, mean=(243, 245, 249))
    lighter = [(r + (255 - r) // 3, g + (255 - g) // 3, b + (255 - b) // 3) for r, g, b in _colours(best)]
    return {
        "picture": Picture.of(pixels).dimmed().boxed(best.boxes, lighter, "plain"),
        "count": len(best),
        "labels": list(dict.fromkeys(best.labels.tolist())),
        "rows": list(zip(labels, own[labels], own_scores, strict=True))[:_FEW],
        "background": max(1 - own_scores.sum(), 0),  # has a meaning under a softmax
        "samples": [
            (place, Picture.of(sample), margins[order[place - 1], followed.label])
            for place, sample in zip(places, samples, strict=True)
        ],
    }


def rescoring(trace: Trace, followed: Lineage) -> Step:
    look = trace.look
    if not look.is_rescored:
        return None
    first = look.first.margins[followed.proposal, followed.label]
    mean = look.scored.margins[followed.scored, followed.label]
    before, after = look.first.boxes[look.sources], look.scored.boxes
    backdrop = Picture.of(look.pixels).dimmed()
    return {
        "count": min(len(after), _SOME),
        "before": backdrop.boxed(before[:_SOME], WHITE, "plain"),
        "after": backdrop.boxed(after[:_SOME], YELLOW, "plain"),
        "followed": _move(look.pixels, before[[followed.scored]], after[[followed.scored]]),
        "margins": (first, 2 * mean - first, mean),
    }


def regression(trace: Trace, followed: Lineage) -> Step:
    look, heads = trace.look, trace.detector.heads
    if not len(heads.regressors.bias) or followed.candidate is None:
        return None
    ranks = range(len(trace.survivors))[: np.clip(len(trace.detections), _CASES, _SOME)]
    lines = [look.lineage(trace.survivor(rank)) for rank in ranks]
    shown = np.array([line.candidate for line in lines if line is not None])  # the followed box is the first
    before, after = look.scored.boxes[look.rows[shown]], look.candidates.select(shown)
    return {
        "all": Picture.of(look.pixels).dimmed().boxed(before, WHITE, "dashed").boxed(after.boxes, YELLOW, "plain"),
        "count": len(shown),
        "followed": _move(look.pixels, before[:1], after.boxes[:1]),
        "offsets": heads.offsets(followed.label, look.scored.features[look.rows[shown[:1]]])[0],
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
        "before": _crowd(backdrop, before),
        "after": backdrop.boxed(after[reported:], WHITE, "faint").boxed(after[:reported], YELLOW),
        "cases": [_case(trace, rank) for rank in sorted(ranks)],
    }


def _case(trace: Trace, rank: int) -> dict[str, Any]:
    """One survivor, and a few of the boxes that it removed, from the nearest to the farthest."""
    survivor, (removed, ious) = trace.survivor(rank), trace.removed_by(rank)
    spread = np.linspace(0, len(ious) - 1, min(len(ious), len(_RIVAL_COLOURS))).round().astype(int)
    picked = np.argsort(-ious, kind="stable")[spread]
    shown = removed.select(picked)
    picture = Picture.around(trace.image, np.vstack([survivor.boxes, shown.boxes])).dimmed()
    their_scores = trace.detector.heads.scores(shown.scores, shown.labels)
    return {
        "rank": rank,
        "picture": picture.boxed(survivor.boxes, WHITE).boxed(shown.boxes, _RIVAL_COLOURS, "dashed"),
        "count": len(removed),
        "rows": list(zip(_RIVAL_COLOURS, their_scores, ious[picked], strict=False)),
    }


def voting(trace: Trace) -> Step:
    least = resolved(trace.detector.recipe.nms.vote_iou)
    if least == 1 or not len(trace.survivors):
        return None
    (rivals, ious), kept = trace.rivals(0), trace.survivors.boxes[:1]
    voters = np.vstack([kept, rivals.boxes[ious >= least]])
    return {
        "voters": _crowd(Picture.around(trace.image, voters).dimmed(), voters),
        "count": len(voters),
        "followed": _move(trace.image, kept, trace.voted[:1]),
        "iou": iou(kept, trace.voted[:1]).item(),
    }


def snapping(trace: Trace) -> Step:
    if trace.detector.recipe.refinement != "canny" or not len(trace.survivors):
        return None
    before, after = trace.voted[:1], trace.final.boxes[:1]
    return {"followed": _move(trace.image, before, after), "before": before[0], "after": after[0]}


def result(trace: Trace) -> Step:
    found, classes = trace.detections, trace.detector.classes
    texts = [str(rank + 1) for rank in range(min(len(found), _SOME))]
    if len(found) <= _CASES:
        texts = [f"{n} · {classes[label]}" for n, label in zip(texts, found.labels, strict=True)]
    return {
        "picture": Picture.of(trace.image).boxed(found.boxes, _colours(found), "bold", texts),
        "listed": min(len(found) + _CASES, len(trace.final)),
    }


def _crowd(backdrop: Picture, boxes: np.ndarray) -> Picture:
    """The more boxes, the fainter each."""
    return backdrop.boxed(boxes, YELLOW, "plain" if len(boxes) < 120 else "faint" if len(boxes) < 800 else "faintest")


def _move(image: np.ndarray, before: np.ndarray, after: np.ndarray) -> Picture:
    return Picture.around(image, np.vstack([before, after])).boxed(before, WHITE, "dashed").boxed(after, YELLOW)


def _colours(found: Detections) -> list[Colour]:
    return [class_colour(label) for label in found.labels]


def _varied(count: int) -> list[Colour]:
    """Light colours that mean nothing, to tell boxes apart."""
    colours = [*_RIVAL_COLOURS, (255, 140, 50), (190, 140, 255)]
    return [colours[n % len(colours)] for n in range(count)]
