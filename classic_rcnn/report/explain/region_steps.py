"""The steps from an image to the features of its regions."""

from typing import get_args

import numpy as np

from classic_rcnn.arrays import Arrays
from classic_rcnn.boxes import centres, decode, from_centres, sizes
from classic_rcnn.model.warped_features import WarpedFeatures
from classic_rcnn.ops.warping import warp
from classic_rcnn.proposals.modes import MODES
from classic_rcnn.proposals.native import first_hierarchy
from classic_rcnn.proposals.search import shrink
from classic_rcnn.recipe.settings import WarpMode
from classic_rcnn.report.drawing import Colour
from classic_rcnn.report.explain.merging import moments_of, painted_regions, region_boxes
from classic_rcnn.report.explain.pictures import WHITE, YELLOW, Picture, heat, palette_for
from classic_rcnn.report.explain.step import RIVAL_COLOURS, SOME, Step, crowd
from classic_rcnn.report.explain.trace import Lineage, Trace


def tiles(trace: Trace) -> Step:
    if len(trace.views) == 1:
        return None
    windows = np.array([view.window for view in trace.views[1:]])
    shares = 0.98 - 0.02 * (np.arange(len(windows)) % 5)  # which parts the sides that tiles have in common
    drawn = from_centres(centres(windows), sizes(windows) * shares[:, None])
    picture = Picture.of(trace.image).dimmed().boxed(drawn, _varied(len(windows)), "plain")
    return {"picture": picture.boxed(np.array([trace.in_view.view.window]), YELLOW), "size": trace.views[1].size}


def search(trace: Trace) -> Step:
    recipe = trace.detector.recipe
    if not recipe.reads("proposals.mode") or len(trace.in_view.first.boxes) == 0:
        return None
    mode, searched = MODES[recipe.proposals.mode], shrink(trace.in_view.pixels, recipe.proposals.size)
    backdrop, moments = Picture.of(searched).dimmed(), []
    for labels in moments_of(*first_hierarchy(searched, mode)):
        boxes = region_boxes(labels)
        painted = Picture.of(painted_regions(searched, labels))
        moments.append({"count": len(boxes), "regions": painted, "boxes": crowd(backdrop, boxes)})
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
        "input": Picture.of(arrays.get("network input", trace.in_view.pixels)),
        "colours": Picture.of(palette_for(cells)(cells), cells=True),
    }


def localiser(arrays: Arrays) -> Step:
    if (edges := arrays.get("edge map")) is None:
        return None
    return {
        "edges": Picture.of(palette_for(edges)(edges), cells=True),
        "objectness": Picture.of(heat(arrays["objectness map"], arrays["objectness map"].max()), cells=True),
        "best": arrays["objectness map"].max(),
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
        "anchors": backdrop.boxed(middle, [RIVAL_COLOURS[n % 3] for n in range(each)], "plain"),
        "objectness": Picture.of(heat(by_cell.max(axis=2)), cells=True),
        "moved": close.boxed(anchors[best], WHITE, "dashed").boxed(moved, YELLOW),
        "best": objectness[best[0]],
        "stride": trace.detector.model.proposer.stride,
    }


def proposals(trace: Trace, followed: Lineage) -> Step:
    boxes, backdrop = trace.in_view.first.boxes, Picture.of(trace.in_view.pixels)
    return {
        "first_count": min(len(boxes), SOME),
        "first": backdrop.dimmed().boxed(boxes[:SOME], _varied(SOME), "plain"),
        "all": crowd(backdrop.dimmed(), boxes),
        "followed": backdrop.boxed(boxes[[followed.proposal]], YELLOW),
        "box": boxes[followed.proposal],
    }


def warps(trace: Trace, followed: Lineage) -> Step:
    """The model's own crops, or where it warps nothing, the paper's."""
    features, pixels, box = (
        trace.detector.model.features,
        trace.in_view.pixels,
        trace.in_view.first.boxes[[followed.proposal]],
    )
    settings = trace.detector.recipe.warp
    inner = np.array([[settings.context] * 2 + [settings.size - settings.context] * 2])

    def crop(mode: WarpMode) -> Picture:
        if isinstance(features, WarpedFeatures):
            [square] = features.crops(pixels, box, mode=mode)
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
    view, row, channel = trace.in_view, [followed.proposal], None
    if "cells read" not in view.arrays:
        return None
    box, on_map, read = view.first.boxes[row], view.arrays["boxes in cells"][row], view.arrays["cells read"][row]
    if "pooled" in arrays:
        # The rows hold the cells' means divided by the grid's side.
        palette = palette_for(arrays["projected map"])
        whole, pooled = palette(arrays["projected map"]), palette(arrays["pooled"] * len(arrays["pooled"]))
    else:
        channel = int(arrays["pool5"].std(axis=(0, 1)).argmax())
        top = arrays["pool5"][..., channel].max()
        whole, pooled = (heat(arrays[name][..., channel], top) for name in ("feature map", "pool5"))
    grid = len(pooled)
    return {
        "box": Picture.around(trace.in_view.pixels, box).boxed(box, YELLOW),
        "map": Picture.around(whole, read, cells=True).gridded(read, grid).boxed(on_map, YELLOW),
        "pooled": Picture.of(pooled, cells=True).gridded(np.array([[0, 0, grid, grid]]), grid),
        "cells": sizes(on_map)[0],
        "grid": grid,
        "channel": channel,
    }


def _varied(count: int) -> list[Colour]:
    """Light colours that mean nothing, to tell boxes apart."""
    colours = [*RIVAL_COLOURS, (255, 140, 50), (190, 140, 255)]
    return [colours[n % len(colours)] for n in range(count)]
