"""Every figure of an evaluation, as the document ``metrics.json``."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.records import listed
from classic_rcnn.detections import Detections
from classic_rcnn.errors import RcnnError
from classic_rcnn.evaluation import coco, voc


def compute_metrics(dataset: Dataset, detections: Sequence[Detections], min_score: float = 0.5) -> dict[str, Any]:
    """Score detections, one ``Detections`` for each sample. Figures are fractions from 0 to 1.

    ``min_score`` governs ``at_threshold`` alone: the APs count every detection, however low its score.
    A class with no objects to find is left out of ``per_class`` and of the means.
    """
    if len(dataset) == 0:
        raise RcnnError("the data set has no images to evaluate")
    matches = voc.match(dataset, detections)
    curves = voc.to_curves(matches)
    return {
        "voc07": _mean_ap(curves, voc.eleven_point_ap),
        "voc12": _mean_ap(curves, voc.all_point_ap),
        "coco": coco.coco_metrics(dataset, detections),
        "at_threshold": _counts(matches, min_score),
        "notes": _notes(dataset, curves),
    }


def _mean_ap(curves: dict[str, voc.Curve], integrate: Callable[[voc.Curve], float]) -> dict[str, Any]:
    per_class = {name: integrate(curve) for name, curve in curves.items()}
    return {"mAP": fmean(per_class.values()) if per_class else 0.0, "per_class": per_class}


def _counts(matches: dict[str, voc.Matches], min_score: float) -> dict[str, float]:
    """What someone sees who keeps the detections of ``min_score`` or more, over all classes."""
    kept = sum(int((m.scores >= min_score).sum()) for m in matches.values())
    hits = sum(int(m.true[m.scores >= min_score].sum()) for m in matches.values())
    objects = sum(m.objects for m in matches.values())
    return {
        "min_score": float(min_score),
        "TP": hits,
        "FP": kept - hits,
        "FN": objects - hits,
        "precision": hits / max(kept, 1),
        "recall": hits / max(objects, 1),
    }


def _notes(dataset: Dataset, curves: dict[str, voc.Curve]) -> list[str]:
    """What a reader must know so as not to misread the figures."""
    notes = []
    absent = [name for name in dataset.classes if name not in curves]
    if not curves:
        notes.append("These images hold no objects to find, so AP and recall say nothing about the detector.")
    elif absent:
        notes.append(f"Left out of the means, having no objects to find: {listed(absent)}.")
    crowded = sum((~sample.difficult).sum() > coco.MAX_DETECTIONS for sample in dataset)
    if crowded:
        notes.append(
            f"Images with over {coco.MAX_DETECTIONS} objects: {crowded}. COCO's figures stop at "
            f"{coco.MAX_DETECTIONS} detections for each image and class; VOC AP counts them all."
        )
    return notes
