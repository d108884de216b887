"""What is in a data set and what is wrong with it, found before any slow work."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from classic_rcnn.boxes import area
from classic_rcnn.data.collection import Collection
from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.data.images import verify_image
from classic_rcnn.data.splits import training_split_names
from classic_rcnn.errors import RcnnError

_TASKS = 1000
_PERCENTILES = {"min": 0, "p5": 5, "p25": 25, "p50": 50, "p75": 75, "p95": 95, "max": 100}


def unreadable_images(samples: Iterable[Sample]) -> list[str]:
    """One message for each image file that is missing, empty, truncated or too large."""

    def fault(path: Path) -> str | None:
        try:
            verify_image(path)
        except RcnnError as error:
            return str(error)
        return None

    paths = list(dict.fromkeys(sample.path for sample in samples if sample.path))
    # A task for each image would cost seconds, and much memory, in a large data set.
    size = len(paths) // _TASKS + 1
    batches = [paths[start : start + size] for start in range(0, len(paths), size)]
    with ThreadPoolExecutor(max_workers=4) as pool:
        faults = pool.map(lambda batch: list(map(fault, batch)), batches)
        return [message for batch in faults for message in batch if message]


def summarise(collection: Collection) -> dict[str, Any]:
    """The document that ``rcnn check --json`` prints.

    ``boxes`` counts difficult objects and crowds; ``boxes_per_class`` and ``box_sizes`` leave crowds out.
    """
    everything = collection.dataset()
    per_class = {name: _objects_per_class(dataset) for name, dataset in collection.splits.items()}
    problems = [*collection.problems, *unreadable_images(everything)]
    trained = np.sum([per_class[name] for name in training_split_names(collection)], axis=0)
    if missing := [name for name, count in zip(collection.classes, trained, strict=True) if not count]:
        problems.append(f"classes with no training boxes: {len(missing):,} ({', '.join(missing)})")
    if not collection.classes:
        problems.append("no image has a box")
    sides = np.sqrt(area(np.concatenate([sample.boxes[~sample.crowd] for sample in everything])))
    return {
        "format": collection.format,
        "classes": collection.classes,
        "splits": {
            name: {"images": len(dataset), "boxes": sum(map(_box_count, dataset))}
            for name, dataset in collection.splits.items()
        },
        "problems": list(dict.fromkeys(problems)),
        "notes": collection.notes,
        "boxes_per_class": {
            name: {split: int(counts[label]) for split, counts in per_class.items()}
            for label, name in enumerate(collection.classes)
        },
        "box_sizes": {key: round(float(np.percentile(sides, q)), 1) for key, q in _PERCENTILES.items() if len(sides)},
    }


def _objects_per_class(dataset: Dataset) -> np.ndarray:
    labels = np.concatenate([sample.labels[~sample.crowd] for sample in dataset])
    return np.bincount(labels, minlength=len(dataset.classes))


def _box_count(sample: Sample) -> int:
    """A region that every class ignores is held once for each, but was drawn once."""
    if not sample.crowd.any():
        return len(sample.boxes)
    crowds = sample.boxes[sample.crowd]
    return len(sample.boxes) - len(crowds) + len({box.tobytes() for box in crowds})
