"""Gathering what a run's report shows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from classic_rcnn.data.splits import Splits
from classic_rcnn.detections import Detections
from classic_rcnn.detector import Detector
from classic_rcnn.report.page import write_report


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
    write_report(
        path,
        title=path.resolve().parent.name,
        data=splits.test,
        proposals=proposals,
        found=found,
        metrics=metrics,
        recipe=detector.recipe,
        losses=losses,
        mining=mining,
        seconds=seconds,
        notes=[splits.summary, *splits.notes],
    )
