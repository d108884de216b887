"""``ablate`` from Python."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from classic_rcnn.data.collection import Collection
from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.names import ALL
from classic_rcnn.errors import RcnnError
from classic_rcnn.experiments import studies
from classic_rcnn.experiments.sweep import Sweep
from classic_rcnn.recipe.recipe import Recipe, as_recipe
from classic_rcnn.report.ablation import Ablation
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.source import Source, divide


def ablate(
    data: Dataset | str | PathLike[str],
    recipe: Recipe | str | None = None,
    *,
    out: str | PathLike[str],
    preset: str | None = None,
    study: str | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    subset: int | None = None,
    train_split: str | None = None,
    test_split: str | None = None,
    overwrite: bool = False,
    device: str = "auto",
    jobs: int | None = None,
    cache: str | PathLike[str] | None = None,
    scheduler: str | None = None,
) -> Ablation:
    """Measure what a setting is worth, as ``rcnn ablate`` does; the same call again resumes.

    Args:
        data: the path of a data set; or a ``Dataset``, of which a fifth is held out.
        recipe: what is varied: a recipe, or as ``preset`` is, the name of a preset.
        study: a named study. Or else ``vary`` gives each setting's values, and every combination is tried.
    """
    if (recipe is None) == (preset is None):
        raise RcnnError("give either a recipe or a preset")
    recipe = as_recipe(recipe or str(preset))
    chosen, spare_test = studies.choose(study, vary, recipe), study not in studies.ON_THE_TEST_SPLIT
    with Machine(device, jobs, cache, scheduler) as machine:
        if isinstance(data, Dataset):
            splits = divide(
                Collection("arrays", data.classes, {ALL: data}),
                (train_split, test_split),
                Path(out),
                spare_test,
                subset,
            )
        else:
            splits = Source.of(Path(data), None, None, train_split, test_split).splits(
                Path(out), spare_test=spare_test, subset=subset
            )
        return Sweep(Path(out), splits, recipe, chosen, machine).run(overwrite)
