"""A run's report: one HTML file that needs nothing beside it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.detections import Detections
from classic_rcnn.evaluation.mistakes import FALSE_POSITIVES, MISSES, Cause, Mistakes, find_mistakes
from classic_rcnn.evaluation.voc import pr_curves
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import resolved
from classic_rcnn.report import gallery, plots
from classic_rcnn.report.advice import advise
from classic_rcnn.report.html import write_page

_CONFUSIONS = 3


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
    min_score, curves = metrics["at_threshold"]["min_score"], pr_curves(data, found)
    mistakes = find_mistakes(data, found, proposals, min_score=min_score, nms_iou=resolved(recipe.nms.iou))
    plotted = plots.best_and_worst(metrics["voc07"]["per_class"])
    write_page(
        path,
        "report.html",
        title=title,
        metrics=metrics,
        notes=list(dict.fromkeys([*notes, *metrics["notes"]])),
        objects=Counter(data.classes[label] for sample in data for label in sample.labels[~sample.difficult].tolist()),
        curves={name: plots.class_curve(curves[name], min_score) for name in plotted},
        causes=_CAUSES,
        false_positives={cause: len(mistakes.of(cause)) for cause in FALSE_POSITIVES},
        misses={cause: len(mistakes.of(cause)) for cause in MISSES},
        confusions=_confusions(data, found, mistakes),
        worst_false=gallery.worst_mistakes(data, found, mistakes, FALSE_POSITIVES),
        worst_missed=gallery.worst_mistakes(data, found, mistakes, MISSES),
        detection_colour=gallery.DETECTION,
        truth_colour=gallery.TRUTH,
        examples=gallery.examples(data, found, min_score),
        colour=plots.colour,
        losses=plots.loss_curve(losses, plots.NARROW) if len(losses) else None,
        mining=plots.mining_curve(mining, plots.NARROW) if len(mining) else None,
        seconds=seconds,
        recipe_toml=recipe.to_toml(),
        advice=advise(recipe, data, proposals, mistakes),
    )


def _confusions(data: Dataset, found: Sequence[Detections], mistakes: Mistakes) -> list[tuple[tuple[str, str], int]]:
    """The commonest pairs of an object's class and the class that it was taken for, with their counts."""
    wrong = mistakes.of(Cause.OTHER_CLASS)
    pairs = Counter(
        (data.classes[data[image].labels[target]], data.classes[found[image].labels[detection]])
        for image, target, detection in zip(wrong.images, wrong.objects, wrong.detections, strict=True)
    )
    return pairs.most_common(_CONFUSIONS)
