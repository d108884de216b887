"""Training from Python."""

from os import PathLike
from pathlib import Path
from typing import Any

from torch import nn

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.splits import NO_TEST, Splits
from classic_rcnn.detector import Detector
from classic_rcnn.errors import RcnnError
from classic_rcnn.model.own_parts import OwnParts, ProposerFunction
from classic_rcnn.recipe.recipe import Recipe, as_recipe
from classic_rcnn.runs.cluster_stages import stages_for
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.preflight import check_before_starting
from classic_rcnn.runs.run import Run
from classic_rcnn.runs.source import Source, require_readable


def train(
    data: Dataset | str | PathLike[str],
    recipe: Recipe | str,
    *,
    proposer: ProposerFunction | None = None,
    backbone: nn.Module | None = None,
    classifier: Any = None,
    out: str | PathLike[str] | None = None,
    cache: str | PathLike[str] | None = None,
    device: str = "auto",
    jobs: int | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> Detector:
    """Train on all of ``data``. The same call again goes on from whatever is cached.

    Args:
        data: a data set; or the path of one, whose training split is then taken.
        recipe: a recipe, or the name of a preset.
        proposer: in place of the recipe's, a function from an RGB array to ``(N, 4)`` boxes, best first.
        backbone: in place of the recipe's, a module from ImageNet-normalised ``(N, 3, H, W)`` to ``(N, C, h, w)``.
        classifier: in place of the recipe's, a scikit-learn estimator with ``decision_function``.
        out: a run folder for the recipe, the record of the stages and the model.
        cache: the cache's folder, by default the user's.
        device: ``auto``, ``cpu`` or ``cuda``.
        jobs: images worked on at once, by default one a core. The result does not depend on it.
        overwrite: use ``out`` even if it holds another run or other files.
        scheduler: the address of a Dask cluster that shares the images and the cache.
    """
    recipe, own = as_recipe(recipe), OwnParts(proposer, backbone, classifier)
    if isinstance(data, str | PathLike):
        data = Source.of(Path(data)).training_images()
    if not isinstance(data, Dataset):
        raise RcnnError(f"data must be a Dataset, or the path of one; got {type(data).__name__}")
    if len(data) == 0:
        raise RcnnError("the data set has no images to train on")
    with Machine(device, jobs, cache, scheduler) as machine:
        if out is not None:
            splits = Splits(data, data.subset([]), "all", NO_TEST, [])
            with Run(Path(out), splits, recipe, machine, overwrite=overwrite, own=own) as run:
                return run.train()
        require_readable(data)
        check_before_starting(stages := stages_for(data, recipe, machine, own))
        detector = stages.detector()
        machine.cache.release(stages.keys.get("finetuning"))
        return detector
