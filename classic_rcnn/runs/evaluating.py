"""Scoring a detector against labelled images."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.records import listed
from classic_rcnn.detections import MinScore, thresholds
from classic_rcnn.errors import RcnnError
from classic_rcnn.evaluation.leakage import leakage_notes
from classic_rcnn.evaluation.metrics import compute_metrics
from classic_rcnn.progress import track
from classic_rcnn.runs.source import require_readable

if TYPE_CHECKING:
    from classic_rcnn.detector import Detector


def evaluate(
    detector: "Detector", data: Dataset, *, min_score: MinScore | None = None, jobs: int | None = None
) -> dict[str, Any]:
    """The figures of ``metrics.json`` on all of ``data``. Classes are matched by name.

    ``min_score`` is one threshold, or a mapping from class names; the other classes keep the model's own.
    """
    if not isinstance(data, Dataset):
        raise RcnnError(f"data must be a Dataset, as rcnn.load_dataset(path) gives; got {type(data).__name__}")
    if not hasattr(detector, "detect_many"):
        raise RcnnError(f"give a Detector, as rcnn.Detector.load(path) does; got {type(detector).__name__}")
    data = data.with_classes(detector.classes)
    least = thresholds(data.classes, min_score, detector.min_score)
    require_readable(data)
    notes = leakage_notes(detector.trained_on, data)
    if unknown := data.classes[len(detector.classes) :]:
        notes.append(f"Classes that the model does not know, and so never finds: {listed(unknown)}.")

    results = detector.detect_many((sample.source for sample in data), 0, jobs=jobs)
    with detector.job_of(len(data)):  # the images are dropped, since they would not all fit in memory
        found = [replace(some, image=None) for some in track(results, len(data), "detection")]
    return compute_metrics(data, found, least, notes)
