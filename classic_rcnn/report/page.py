"""A run's report: one HTML file that needs nothing beside it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from classic_rcnn.evaluation.voc import Curve
from classic_rcnn.report import plots
from classic_rcnn.report.html import write_page

_WIDE_PICTURE = 900  # from this width on, an elongated picture gets a row to itself


def write_report(
    path: Path,
    *,
    title: str,
    metrics: Mapping[str, Any],
    curves: Mapping[str, Curve],
    pictures: Sequence[tuple[str, np.ndarray]],
    losses: Sequence[float],
    seconds: Mapping[str, float],
    notes: Sequence[str],
    recipe_toml: str,
) -> None:
    """Write the report. Sections with nothing to show are left out.

    ``metrics`` is the document of ``compute_metrics``, whose own notes follow ``notes``. ``pictures`` are
    pairs of a caption and an image; ``seconds`` gives the time of each stage.
    """
    write_page(
        path,
        "report.html",
        title=title,
        metrics=metrics,
        curves=plots.precision_recall(curves, metrics["voc07"]["per_class"]) if curves else None,
        pictures=pictures,
        wide_picture=_WIDE_PICTURE,
        losses=plots.loss_curve(losses) if len(losses) else None,
        seconds=seconds,
        notes=list(dict.fromkeys([*notes, *metrics["notes"]])),
        recipe_toml=recipe_toml,
    )
