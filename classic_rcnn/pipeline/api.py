"""Training and evaluating from Python."""

from os import PathLike
from pathlib import Path
from typing import Any

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.splits import Splits
from classic_rcnn.detector import Detector
from classic_rcnn.errors import RcnnError
from classic_rcnn.evaluation.metrics import compute_metrics
from classic_rcnn.pipeline.cluster_stages import stages_for
from classic_rcnn.pipeline.machine import Machine
from classic_rcnn.pipeline.preflight import check_before_starting
from classic_rcnn.pipeline.progress import say
from classic_rcnn.pipeline.run import Run
from classic_rcnn.pipeline.source import require_readable
from classic_rcnn.recipe import Recipe


def train(
    data: Dataset,
    recipe: Recipe,
    *,
    out: str | PathLike[str] | None = None,
    cache: str | PathLike[str] | None = None,
    device: str = "auto",
    jobs: int | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> Detector:
    """Train on all of ``data``. The same call again goes on from whatever is cached.

    Args:
        out: a run folder for the recipe, the record of the stages and the model.
        cache: the cache's folder, by default the user's.
        device: ``auto``, ``cpu`` or ``cuda``.
        jobs: images worked on at once, by default one a core. The result does not depend on it.
        overwrite: use ``out`` even if it holds another run or other files.
        scheduler: the address of a Dask cluster that shares the images and the cache.
    """
    if len(data) == 0:
        raise RcnnError("the data set has no images to train on")
    with Machine(device, jobs, cache, scheduler) as machine:
        if out is not None:
            splits = Splits(data, data.subset([]), "all", "none", [])
            return Run(Path(out), splits, recipe, machine, overwrite=overwrite).train()
        require_readable(data)
        check_before_starting(stages := stages_for(data, recipe, machine))
        return stages.detector()


def evaluate(detector: Detector, data: Dataset, *, jobs: int | None = None) -> dict[str, Any]:
    """The figures of ``metrics.json`` on all of ``data``. Classes are matched by name."""
    require_readable(data)
    data = data.with_classes(detector.classes)
    if unknown := data.classes[len(detector.classes) :]:
        say(f"Classes that the model does not know, and so never finds: {', '.join(unknown)}.")
    found = Machine(jobs=jobs).map(lambda sample: detector.detect(sample.image(), 0), data.samples, "detection")
    return compute_metrics(data, found, detector.min_score)
