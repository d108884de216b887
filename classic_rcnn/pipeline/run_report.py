"""Gathering what a run's report shows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from classic_rcnn.data.splits import Splits
from classic_rcnn.detections import Detections
from classic_rcnn.detector import Detector
from classic_rcnn.evaluation.voc import pr_curves
from classic_rcnn.report.drawing import draw_detections
from classic_rcnn.report.page import write_report

_PICTURES = 8


def write_run_report(
    path: Path,
    *,
    splits: Splits,
    detector: Detector,
    proposals: Sequence[np.ndarray],
    found: Sequence[Detections],
    metrics: Mapping[str, Any],
    losses: Sequence[float],
    mining: Sequence[Sequence[int]],
    seconds: Mapping[str, float],
) -> None:
    """``proposals`` and ``found`` have an entry for each test image.

    ``mining`` has a row after each training image that was mined: the hard negatives taken so far, summed over the
    classes; those still held; and the fits so far. It and ``losses`` are empty where the run had no such stage.
    """
    test = splits.test
    shown = range(0, len(test), -(-len(test) // _PICTURES))
    write_report(
        path,
        title=path.resolve().parent.name,
        metrics=metrics,
        curves=pr_curves(test, found),
        pictures=[
            (test[i].name, draw_detections(test[i].image(), found[i].above(detector.min_score), test.classes))
            for i in shown
        ],
        losses=losses,
        seconds=seconds,
        notes=[splits_line(splits), *splits.notes],
        recipe_toml=detector.recipe.to_toml(),
    )


def splits_line(splits: Splits) -> str:
    return (
        f"Trained on {splits.train_name} ({len(splits.train):,} images), "
        f"evaluated on {splits.test_name} ({len(splits.test):,} images)."
    )
