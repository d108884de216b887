"""The arrays inside the network, for the followed view and box, and the shape of every array on the way."""

from typing import NamedTuple

from classic_rcnn.arrays import Arrays
from classic_rcnn.ops.batching import upload
from classic_rcnn.report.explain.trace import Trace

_SHARED = (
    *("network input", "feature map", "scene", "projected map"),
    *("edge map", "objectness map", "anchors", "objectness", "anchor offsets"),
)
_WEIGHTS = {"classifier": "classifier.weights", "regressor": "regressors.weights"}


class Tensors(NamedTuple):
    """Both are keyed by the names that the page prints, in the order of the steps."""

    arrays: Arrays  #: of those with a row for each proposal, only the followed box's
    shapes: dict[str, tuple[int, ...]]


def tensors_of(trace: Trace) -> Tensors:
    view, weights, followed = trace.in_view, trace.detector.weights, trace.followed
    kept = dict(view.arrays)
    for cells, scene in view.maps:
        kept |= {"feature map": cells.float().cpu().numpy()} | ({} if scene is None else {"scene": scene.cpu().numpy()})
    kept |= {f"{name} weights": weights[key] for name, key in _WEIGHTS.items() if key in weights and weights[key].size}

    def those(*names: str) -> Arrays:
        return {name: kept[name] for name in names if name in kept}

    shared = {"image": trace.image} | ({"tile": view.pixels} if view.view != trace.views[0] else {})
    own = {} if followed is None else _of_box(trace, followed.proposal)
    later = those(
        "classifier weights", "localiser scores", "margins", "moved boxes", "mean margins", "regressor weights"
    )
    found = {"candidates": trace.candidates, "survivors": trace.survivors, "detections": trace.detections}
    arrays = shared | those(*_SHARED, "proposals") | own | later | {name: some.boxes for name, some in found.items()}
    rows = (len(view.first.boxes),)
    return Tensors(arrays, {name: rows * (name in own) + array.shape for name, array in arrays.items()})


def _of_box(trace: Trace, row: int) -> Arrays:
    """What the network makes of one proposal."""
    features, view, layer = trace.detector.model.features, trace.in_view, trace.detector.recipe.features.layer
    box = view.first.boxes[[row]]
    pool5 = features.pool5([view.input], view.maps, [upload(box, features.device)])
    arrays = features.illustrate(view.input, box, pool5[0].cpu().numpy())
    return arrays if layer == "pool5" else arrays | {layer: features.dense(pool5)[0].cpu().numpy()}
