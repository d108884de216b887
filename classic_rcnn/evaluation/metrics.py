"""Every figure of an evaluation, as the document ``metrics.json``."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.records import listed
from classic_rcnn.detections import Detections, MinScore, thresholds
from classic_rcnn.errors import RcnnError
from classic_rcnn.evaluation import coco, voc


def compute_metrics(
    dataset: Dataset, detections: Sequence[Detections], min_score: MinScore = 0.5, notes: Sequence[str] = ()
) -> dict[str, Any]:
    """Score detections, one ``Detections`` for each sample. Figures are fractions from 0 to 1.

    ``min_score`` is one threshold or one for each class. It governs ``at_threshold`` and ``counts`` alone: the APs
    count every detection, however low its score. A class with no objects to find is left out of ``per_class`` and of
    the means. ``notes`` are the caller's own warnings about the figures.
    """
    if len(dataset) == 0:
        raise RcnnError("the data set has no images to evaluate")
    least = dict(zip(dataset.classes, thresholds(dataset.classes, min_score).tolist(), strict=True))
    matches = voc.match(dataset, detections)
    kept = {name: ranked.true[ranked.scores >= least[name]] for name, ranked in matches.items()}
    curves = voc.to_curves(matches)
    stated = least if len(set(least.values())) > 1 else max(least.values(), default=0.5)  # one number, if all agree
    return {
        "voc07": _mean_ap(curves, voc.eleven_point_ap),
        "voc12": _mean_ap(curves, voc.all_point_ap),
        "coco": coco.coco_metrics(dataset, detections),
        "at_threshold": {"min_score": stated, **_totals(matches, kept)},
        "counts": {name: {"true": ranked.objects, "found": len(kept[name])} for name, ranked in matches.items()},
        "notes": [*notes, *_notes(dataset, curves)],
    }


def threshold_notes(metrics: Mapping[str, Any]) -> list[str]:
    """A sentence on the classes that have objects, but no detection at their threshold; or nothing."""
    silent = [name for name, count in metrics.get("counts", {}).items() if count["true"] and not count["found"]]
    sentence = f"These classes never reach their threshold, so none of their objects is found: {listed(silent)}."
    return [sentence] if silent else []


def _mean_ap(curves: dict[str, voc.Curve], integrate: Callable[[voc.Curve], float]) -> dict[str, Any]:
    per_class = {name: integrate(curve) for name, curve in curves.items()}
    return {"mAP": fmean(per_class.values()) if per_class else 0.0, "per_class": per_class}


def _totals(matches: dict[str, voc.Matches], outcomes: dict[str, np.ndarray]) -> dict[str, float]:
    """The figures over all classes. ``outcomes`` says of each detection that is kept whether it is true."""
    kept = sum(map(len, outcomes.values()))
    hits = sum(int(true.sum()) for true in outcomes.values())
    objects = sum(ranked.objects for ranked in matches.values())
    return {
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
