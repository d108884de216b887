"""The page itself. Its words are in the templates."""

from pathlib import Path

import numpy as np

from classic_rcnn.report.drawing import class_colour
from classic_rcnn.report.explain import decision_steps, region_steps
from classic_rcnn.report.explain.destination import MARK
from classic_rcnn.report.explain.tensors import tensors_of
from classic_rcnn.report.explain.trace import Trace
from classic_rcnn.report.html import write_page


def write_explanation(path: Path, trace: Trace, *, title: str, model: str) -> None:
    """``title`` names the image, and ``model`` the detector."""
    (arrays, shapes), followed = tensors_of(trace), trace.followed
    shown = {
        "tiles": region_steps.tiles(trace),
        "search": region_steps.search(trace),
        "map": region_steps.feature_map(trace, arrays),
        "localiser": region_steps.localiser(arrays),
        "rpn": region_steps.rpn(trace, arrays),
        "result": decision_steps.result(trace),
    }
    if followed is not None:
        shown |= {
            "proposals": region_steps.proposals(trace, followed),
            "warps": region_steps.warps(trace, followed),
            "activations": region_steps.activations(arrays),
            "pooling": region_steps.pooling(trace, followed, arrays),
            "scores": decision_steps.scores(trace, followed),
            "rescoring": decision_steps.rescoring(trace, followed),
            "regression": decision_steps.regression(trace, followed),
            "suppression": decision_steps.suppression(trace),
            "guesses": decision_steps.second_guesses(trace),
            "voting": decision_steps.voting(trace),
            "snapping": decision_steps.snapping(trace),
        }
    write_page(
        path,
        "explain.html",
        mark=MARK,
        title=title,
        model=model,
        trace=trace,
        threshold=f"{least[0]:g}" if len(least := np.unique(trace.min_scores)) == 1 else "its class's threshold",
        recipe=trace.detector.recipe,
        classes=trace.detector.classes,
        class_colour=class_colour,
        followed=followed,
        found=trace.detections,
        shapes=shapes,
        steps={name: step for name, step in shown.items() if step is not None},
    )
