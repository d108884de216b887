"""The arrays inside the network, for the followed view and box, and the shape of every array on the way."""

import copy
from typing import NamedTuple

import numpy as np
import torch

from classic_rcnn.arrays import Arrays
from classic_rcnn.features.pooled import PooledExtractor
from classic_rcnn.features.warped import WarpedExtractor, warp_for
from classic_rcnn.report.explain.trace import Trace
from classic_rcnn.successors.extractor import RoiExtractor
from classic_rcnn.successors.trunk import resized


class Tensors(NamedTuple):
    """Both are keyed by the names that the page prints, in the order of the steps."""

    arrays: Arrays  #: of those with a row for each proposal, only the followed box's
    shapes: dict[str, tuple[int, ...]]


def tensors_of(trace: Trace) -> Tensors:
    look, heads, followed = trace.look, trace.detector.heads, trace.followed
    shared = {"image": trace.image} | ({"tile": look.pixels} if look.view != trace.views[0] else {})
    shared |= _of_view(trace) | {"proposals": look.regions.boxes}
    own = {} if followed is None else _of_box(trace, followed.proposal)

    later = {"classifier weights": heads.classifier.weights, "margins": look.first.margins}
    if look.is_rescored:
        later |= {"moved boxes": look.scored.boxes, "mean margins": look.scored.margins}
    if len(heads.regressors.bias):
        later["regressor weights"] = heads.regressors.weights
    later |= {
        "candidates": trace.candidates.boxes,
        "survivors": trace.survivors.boxes,
        "detections": trace.detections.boxes,
    }

    arrays = shared | own | later
    rows = (len(look.regions.boxes),)
    return Tensors(arrays, {name: rows * (name in own) + array.shape for name, array in arrays.items()})


def _of_view(trace: Trace) -> Arrays:
    """What all the boxes share."""
    extractor, look = trace.detector.extractor, trace.look
    if isinstance(extractor, WarpedExtractor):
        return {}
    encoded = extractor.encode(look.pixels, look.regions.boxes)
    feature_map = encoded["map"].astype(np.float32)
    if isinstance(extractor, PooledExtractor):
        projected = extractor.projection.channels(feature_map)
        return {"feature map": feature_map, "scene": encoded["scene"], "projected map": projected}
    arrays = {"network input": resized(look.pixels, extractor.size), "feature map": feature_map}
    if trace.detector.recipe.has_rpn:
        anchors, logits, offsets = extractor.objectness(encoded)
        arrays |= {"anchors": anchors, "objectness": logits.sigmoid().cpu().numpy()}
        arrays["anchor offsets"] = offsets.cpu().numpy()
    return arrays


def _of_box(trace: Trace, row: int) -> Arrays:
    """What the network makes of one proposal. Maps have their channels last, as images do."""
    extractor, look, recipe = trace.detector.extractor, trace.look, trace.detector.recipe
    pool5 = look.regions.pool5(np.array([row]))
    if isinstance(extractor, PooledExtractor):
        shape = (recipe.pooling.grid, recipe.pooling.grid, len(extractor.projection.channels.bias))
        return {"pooled": pool5[0, : np.prod(shape)].reshape(shape), "rows": pool5[0]}

    arrays = {}
    if isinstance(extractor, RoiExtractor):
        cells = (extractor.network.backbone.grid,) * 2
    else:
        crops = warp_for(extractor.network, look.pixels, look.regions.boxes[[row]], recipe.warp)
        with torch.no_grad():  # the rows are stored flat, and only the backbone knows their map's shape
            cells = copy.deepcopy(extractor.network.backbone).cpu().eval()(torch.from_numpy(crops)).shape[2:]
        arrays["crops"] = crops[0]
    arrays["pool5"] = pool5.reshape(-1, *cells).transpose(1, 2, 0)
    if recipe.features.layer != "pool5":
        arrays[recipe.features.layer] = extractor.top(pool5)[0]
    return arrays
