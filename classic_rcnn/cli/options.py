"""The options that several commands share, and the recipe that they add up to."""

import shlex
from collections.abc import Container
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from classic_rcnn.errors import RcnnError
from classic_rcnn.recipe.presets import PRESETS

if TYPE_CHECKING:
    from classic_rcnn.data.splits import Splits
    from classic_rcnn.recipe.recipe import Recipe
    from classic_rcnn.runs.machine import Machine

_ON_A_CPU = {
    "modern": "the best detector, in minutes",
    "small": "every stage of the paper, on a small network",
    "paper": "the 2014 method, however long it takes",
}

Data = Annotated[Path, Argument(metavar="DATA", help="A folder of labelled images, or an annotation file.")]
Format = Annotated[
    str | None, Option("--format", metavar="NAME", help="voc, coco, yolo, csv, labelme, cvat or label-studio.")
]
Images = Annotated[Path | None, Option("--images", metavar="DIR", help="Where the images are, if elsewhere.")]
Split = Annotated[str | None, Option("--split", metavar="NAME", help="By default test, else val, else all.")]
TrainSplit = Annotated[str | None, Option("--train-split", metavar="NAME", help="By default trainval or train.")]
TestSplit = Annotated[
    str | None,
    Option("--test-split", metavar="NAME", help="By default test or val, else a fifth is held out; none for no test."),
]

Preset = Annotated[str | None, Option("--preset", metavar="NAME", help=f"One of {', '.join(PRESETS)}.")]
RecipeFile = Annotated[Path | None, Option("--recipe", metavar="FILE", help="A TOML file of settings.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable.")]
Weights = Annotated[Path | None, Option("--weights", metavar="FILE", help="The backbone's weights, from a file.")]

Device = Annotated[str, Option("--device", metavar="NAME", help="auto, cpu or cuda.")]
Jobs = Annotated[int | None, Option("--jobs", metavar="N", min=1, help="Images at once; by default one a core.")]
CacheFolder = Annotated[Path | None, Option("--cache", metavar="DIR", help="The cache; by default the user's.")]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="A Dask cluster that shares the data and the cache.")
]

RunFolder = Annotated[Path, Option("--out", metavar="RUN", help="The run folder.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Use --out even if it holds another run or other files.")]
Model = Annotated[Path | None, Option("--model", metavar="RUN", help="A run folder or a saved model.")]
ModelOrBundled = Annotated[
    Path | None, Option("--model", metavar="RUN", help="A run folder or a saved model; by default the bundled one.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]


def recipe_from(preset: str | None, file: Path | None, changes: list[str] | None, weights: Path | None) -> "Recipe":
    """The preset, then the file, then each ``--set``, then ``--weights``."""
    from classic_rcnn.recipe.recipe import Recipe, read_settings

    overrides = read_settings(file) if file else {}
    for change in changes or []:
        key, equals, value = change.partition("=")
        if not equals:
            raise RcnnError(f"--set {change}: write it as KEY=VALUE, such as svm.negative_iou=0.4")
        overrides[key.strip()] = value.strip()
    if weights:
        overrides["features.weights"] = weights.absolute()
    return Recipe.preset(preset or "paper", overrides)


def require_gpu(
    recipe: "Recipe", splits: "Splits", machine: "Machine", arguments: list[str], presets: Container[str] = PRESETS
) -> None:
    """For a command that named no preset: on a CPU, stop, and print it again with the ``presets`` that suit it."""
    from classic_rcnn.runs.forecast import Forecast
    from classic_rcnn.training.state import Training
    from classic_rcnn.units import duration

    if machine.device.type != "cpu":
        return
    (forecast := Forecast(splits.test)).add(Training(splits.train, recipe, machine.device, machine.jobs))
    command = f"  rcnn {shlex.join(arguments)} --preset"
    offers = "".join(f"\n{command} {name:<8} # {use}" for name, use in _ON_A_CPU.items() if name in presets)
    raise RcnnError(
        f"with no GPU, the default preset, paper, would take roughly {duration(forecast.seconds)} here. "
        f"Name a preset:{offers}"
    )
