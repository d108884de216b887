"""What the scripts share: their arguments, their order, and where their pictures go."""

import sys
from collections.abc import Callable
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Annotated

from typer import Argument

from classic_rcnn.cli import options, sweeping
from classic_rcnn.cli.main import new_app, run_plainly
from classic_rcnn.errors import RcnnError
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.run import Run
from classic_rcnn.runs.run_folder import read_record
from classic_rcnn.runs.source import Source
from classic_rcnn.training.train import STAGES

SCRIPTS = {
    "data": "01_data.py",
    "proposals": "02_proposals.py",
    "warping": "03_warping.py",
    "finetuning": "04_finetuning.py",
    "features": "05_features.py",
    "svms": "06_svms.py",
    "regression": "07_regression.py",
    "evaluation": "08_detection.py",
}

#: Each of these trains in one stage, and so has one script.
SUCCESSOR_SCRIPTS = {"fast-rcnn": "09_fast_rcnn.py", "faster-rcnn": "10_faster_rcnn.py"}

Body = Callable[[Run, Path], None]  #: takes the run, and the file for the stage's picture


def first_script(body: Body, successor: str | None = None) -> None:
    """Start a run folder from the arguments of ``rcnn train``. A successor's script has its name for the preset."""

    def command(
        data: options.Data,
        out: options.RunFolder,
        overwrite: options.Overwrite = False,
        preset: options.Preset = None,
        recipe_file: options.RecipeFile = None,
        changes: options.Set = None,
        weights: options.Weights = None,
        format: options.Format = None,
        images: options.Images = None,
        train_split: options.TrainSplit = None,
        test_split: options.TestSplit = None,
        device: options.Device = "auto",
        cache: options.CacheFolder = None,
    ) -> None:
        recipe = options.recipe_from(preset or successor, recipe_file, changes, weights)
        own = "faster-rcnn" if recipe.reads("rpn") else "fast-rcnn" if recipe.reads("roi") else None
        if own != successor:
            raise RcnnError(
                f"the script for this recipe is scripts/{SUCCESSOR_SCRIPTS.get(own or '', SCRIPTS['data'])}"
            )
        source, machine = (Source.of(data, format, images, train_split, test_split), Machine(device, None, cache))
        with Run(out, source.splits(out), recipe, machine, source=source, overwrite=overwrite) as run:
            _perform(SUCCESSOR_SCRIPTS[successor] if successor else SCRIPTS["data"], body, run)

    _launch(command, body.__globals__["__doc__"])


def later_script(stage: str, body: Body) -> None:
    """Open a run folder in which the scripts before this stage's have been run."""

    def command(folder: Annotated[Path, Argument(metavar="RUN")], jobs: options.Jobs = None) -> None:
        record = read_record(folder)
        if record is None or record.source is None:
            raise RcnnError(f"{folder}: no data yet; run scripts/{SCRIPTS['data']} DATA --out {folder} first")
        if Recipe().override(record.recipe).reads("roi"):
            raise RcnnError(f"{folder}: this run trains in one stage; see {' and '.join(SUCCESSOR_SCRIPTS.values())}")
        machine = Machine(record.device, jobs, record.cache)
        splits, recipe = record.source.splits(folder), Recipe().override(record.recipe)
        with Run(folder, splits, recipe, machine, source=record.source) as run:
            for earlier in list(SCRIPTS)[: list(SCRIPTS).index(stage)]:
                if earlier in run.keys and earlier not in run.record.stages:
                    raise RcnnError(f"{folder}: run scripts/{SCRIPTS[earlier]} {folder} first")
            # The stages before the script's own are read from the cache, and its own is put on record after it.
            if stage in STAGES or (stage == "evaluation" and not run.is_trained):
                for earlier in takewhile(lambda name: name not in (stage, "calibration"), STAGES):
                    run.complete(earlier)
            _perform(SCRIPTS[stage], body, run, stage)

    _launch(command, body.__globals__["__doc__"])


def study_script(name: str, description: str | None) -> None:
    """``rcnn ablate --study NAME``, with the same other arguments."""
    sys.argv[1:1] = ["--study", name]
    _launch(sweeping.ablate, description)


def _perform(script: str, body: Body, run: Run, stage: str = "") -> None:
    picture = run.folder / "pictures" / Path(script).with_suffix(".png")
    picture.unlink(missing_ok=True)
    body(run, picture)
    run.complete(stage)
    if picture.exists():
        print(f"Look at {picture}")
    if following := dict(pairwise(SCRIPTS.values())).get(script):
        print(f"Next: python scripts/{following} {run.folder}")


def _launch(command: Callable[..., None], description: str | None) -> None:
    app = new_app()
    app.command(help=description)(command)
    run_plainly(app)
