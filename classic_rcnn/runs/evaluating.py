"""Scoring a detector against labelled images."""

from typing import Any

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.detector import Detector
from classic_rcnn.evaluation.metrics import compute_metrics
from classic_rcnn.progress import say
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.source import require_readable


def evaluate(detector: Detector, data: Dataset, *, jobs: int | None = None) -> dict[str, Any]:
    """The figures of ``metrics.json`` on all of ``data``. Classes are matched by name."""
    require_readable(data)
    data = data.with_classes(detector.classes)
    if unknown := data.classes[len(detector.classes) :]:
        say(f"Classes that the model does not know, and so never finds: {', '.join(unknown)}.")
    found = Machine(jobs=jobs).map(lambda sample: detector.detect(sample.image(), 0), data.samples, "detection")
    return compute_metrics(data, found, detector.min_score)
