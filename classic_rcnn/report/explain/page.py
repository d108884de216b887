"""The page itself. Its words are in the templates."""

from pathlib import Path

from classic_rcnn.report.drawing import class_colour
from classic_rcnn.report.explain import steps
from classic_rcnn.report.explain.destination import MARK
from classic_rcnn.report.explain.tensors import tensors_of
from classic_rcnn.report.explain.trace import Trace
from classic_rcnn.report.html import write_page


def write_explanation(path: Path, trace: Trace, *, title: str, model: str) -> None:
    """``title`` names the image, and ``model`` the detector."""
    (arrays, shapes), followed = tensors_of(trace), trace.followed
    shown = {
        "tiles": steps.tiles(trace),
        "search": steps.search(trace),
        "map": steps.feature_map(trace, arrays),
        "rpn": steps.rpn(trace, arrays),
        "result": steps.result(trace),
    }
    if followed is not None:
        shown |= {
            "proposals": steps.proposals(trace, followed),
            "warps": steps.warps(trace, followed),
            "activations": steps.activations(arrays),
            "pooling": steps.pooling(trace, followed, arrays),
            "scores": steps.scores(trace, followed),
            "rescoring": steps.rescoring(trace, followed),
            "regression": steps.regression(trace, followed),
            "suppression": steps.suppression(trace),
            "voting": steps.voting(trace),
            "snapping": steps.snapping(trace),
        }
    write_page(
        path,
        "explain.html",
        mark=MARK,
        title=title,
        model=model,
        trace=trace,
        recipe=trace.detector.recipe,
        classes=trace.detector.classes,
        class_colour=class_colour,
        followed=followed,
        found=trace.detections,
        shapes=shapes,
        steps={name: step for name, step in shown.items() if step is not None},
    )
