"""A run's report: one HTML file that needs nothing beside it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.detections import Detections, thresholds
from classic_rcnn.evaluation import voc
from classic_rcnn.evaluation.decisions import ThresholdCounts, confusion_matrix
from classic_rcnn.evaluation.metrics import threshold_notes
from classic_rcnn.evaluation.mistakes import FALSE_POSITIVES, MISSES, Cause, find_mistakes
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.report import gallery, plots
from classic_rcnn.report.advice import Origin, advise
from classic_rcnn.report.html import write_page

_STEPS = np.arange(101) / 100  # the thresholds that are tried
_MAX_MATRIX = 20  # classes; more would not fit on the page


class _Wording(NamedTuple):
    name: str
    meaning: str


_CAUSES = {
    Cause.LOCALISATION: _Wording("Poor localisation", "The right class, but an IoU of only 0.1 to 0.5."),
    Cause.DUPLICATE: _Wording("Duplicate", "On an object that a higher-scoring detection had found."),
    Cause.OTHER_CLASS: _Wording("Another class", "On or near an object of a different class."),
    Cause.BACKGROUND: _Wording("Background", "Near no labelled object. It may be on one that has no label."),
    Cause.NEVER_PROPOSED: _Wording("Never proposed", "No proposal reached IoU 0.5 with it."),
    Cause.LOW_SCORE: _Wording("Scored too low", "A detection fits it, but scores under the threshold."),
    Cause.BADLY_PLACED: _Wording("Badly placed", "Proposed and confidently detected, but with an IoU under 0.5."),
    Cause.NEIGHBOUR: _Wording(
        "Hidden by a neighbour",
        "So close to another object's detection that non-maximum suppression (NMS) would remove its own.",
    ),
    Cause.NO_BOX_LEFT: _Wording(
        "No box left", "Proposed, but its boxes ranked too low to be kept, or were moved away or suppressed."
    ),
}


def write_report(
    path: Path,
    *,
    title: str,
    data: Dataset,
    proposals: Sequence[np.ndarray],
    found: Sequence[Detections],
    metrics: Mapping[str, Any],
    recipe: Recipe,
    origin: Origin,
    losses: Sequence[float] = (),
    mining: Sequence[Sequence[int]] = (),
    seconds: Mapping[str, float] | None = None,
    notes: Sequence[str] = (),
) -> None:
    """Write the report. Sections with nothing to show are left out.

    ``proposals`` and ``found`` have an entry for each image of ``data``. ``metrics`` is their document from
    ``compute_metrics``, whose own notes follow ``notes``. ``recipe`` is a detector's, with nothing at ``auto``.
    ``mining`` is :attr:`Miner.history`.
    """
    min_score, matches = metrics["at_threshold"]["min_score"], voc.match(data, found)
    least = dict(zip(data.classes, thresholds(data.classes, min_score).tolist(), strict=True))
    shared = None if isinstance(min_score, Mapping) else min_score
    curves = voc.to_curves(matches)
    sweeps = {name: ThresholdCounts.of([matches[name]], _STEPS) for name in curves}
    mistakes = find_mistakes(data, found, proposals, min_score=min_score, nms_iou=resolved(recipe.nms.iou))
    plotted = plots.best_and_worst(metrics["voc07"]["per_class"])
    write_page(
        path,
        "report.html",
        title=title,
        metrics=metrics,
        notes=list(dict.fromkeys([*notes, *metrics["notes"], *threshold_notes(metrics)])),
        objects={name: matches[name].objects for name in curves},
        reach="their class's threshold" if shared is None else f"a score of {shared:.3g}",
        curves={name: plots.class_curve(curves[name], least[name]) for name in plotted},
        choices={name: (ThresholdCounts.of([matches[name]], [least[name]]), sweep) for name, sweep in sweeps.items()},
        sweeps={name: plots.threshold_curves(sweeps[name], least[name]) for name in plotted},
        whole_sweep=plots.threshold_curves(ThresholdCounts.of(matches.values(), _STEPS), shared)
        if len(curves) > 1
        else None,
        causes=_CAUSES,
        false_positives={cause: len(mistakes.of(cause)) for cause in FALSE_POSITIVES},
        misses={cause: len(mistakes.of(cause)) for cause in MISSES},
        confusion=_confusion(data.classes, confusion_matrix(data, found, mistakes)),
        worst_false=gallery.worst_mistakes(data, found, mistakes, FALSE_POSITIVES),
        worst_missed=gallery.worst_mistakes(data, found, mistakes, MISSES),
        detection_colour=gallery.DETECTION,
        truth_colour=gallery.TRUTH,
        examples=gallery.examples(data, found, min_score),
        colour=plots.colour,
        losses=plots.loss_curve(losses, plots.NARROW) if len(losses) else None,
        mining=plots.mining_curve(mining, plots.NARROW) if len(mining) else None,
        seconds=seconds,
        recipe_toml=recipe.to_toml(only_read=True),
        advice=advise(recipe, origin, data, mistakes),
        has_localiser=recipe.has_localiser,
    )


def _confusion(classes: Sequence[str], matrix: np.ndarray) -> dict[str, Any]:
    """The part of the matrix to show: the classes that occur, or of many, those with the most mistakes."""
    involved = (matrix.sum(axis=0) + matrix.sum(axis=1))[:-1]
    wrong = involved - 2 * matrix.diagonal()[:-1]
    occurring = np.flatnonzero(involved)
    shown = np.sort(occurring[np.argsort(-wrong[occurring], kind="stable")[:_MAX_MATRIX]])
    rows = [*shown, len(classes)]
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    shares[-1] = matrix[-1] / np.maximum(matrix.sum(axis=0), 1)  # false positives are a share of their column
    return {
        "names": [classes[label] for label in shown],
        "counts": matrix[np.ix_(rows, rows)].tolist(),
        "shares": shares[np.ix_(rows, rows)].tolist(),
        "left_out": len(occurring) - len(shown),
    }
