"""What the numbered stage scripts share: their arguments, their order, and where their pictures go."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument

from classic_rcnn.cli import options
from classic_rcnn.cli.main import new_app, run_plainly
from classic_rcnn.errors import RcnnError
from classic_rcnn.pipeline.machine import Machine
from classic_rcnn.pipeline.run import Run
from classic_rcnn.pipeline.run_folder import read_record
from classic_rcnn.pipeline.source import Source
from classic_rcnn.recipe import Recipe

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

Body = Callable[[Run, Path], None]  #: takes the run, and the file for the stage's picture


def first_script(body: Body) -> None:
    """Start a run folder from the arguments of ``rcnn train``."""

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
        recipe = options.recipe_from(preset, recipe_file, changes, weights)
        source, machine = (Source.of(data, format, images, train_split, test_split), Machine(device, None, cache))
        _perform("data", body, Run(out, source.splits(), recipe, machine, source=source, overwrite=overwrite))

    _launch(command, body)


def later_script(stage: str, body: Body) -> None:
    """Open a run folder in which the scripts before this stage's have been run."""

    def command(folder: Annotated[Path, Argument(metavar="RUN")], jobs: options.Jobs = None) -> None:
        record = read_record(folder)
        if record is None or record.source is None:
            raise RcnnError(f"{folder}: no data yet; run scripts/{SCRIPTS['data']} DATA --out {folder} first")
        machine = Machine(record.device, jobs, record.cache)
        run = Run(folder, record.source.splits(), Recipe().override(record.recipe), machine, source=record.source)
        for earlier in list(SCRIPTS)[: list(SCRIPTS).index(stage)]:
            if earlier in run.keys and earlier not in run.record.stages:
                raise RcnnError(f"{folder}: run scripts/{SCRIPTS[earlier]} {folder} first")
        _perform(stage, body, run)

    _launch(command, body)


def _perform(stage: str, body: Body, run: Run) -> None:
    picture = run.folder / "pictures" / Path(SCRIPTS[stage]).with_suffix(".png")
    picture.unlink(missing_ok=True)
    body(run, picture)
    if picture.exists():
        print(f"Look at {picture}")
    if following := list(SCRIPTS.values())[list(SCRIPTS).index(stage) + 1 :]:
        print(f"Next: python scripts/{following[0]} {run.folder}")


def _launch(command: Callable[..., None], body: Body) -> None:
    app = new_app()
    app.command(help=body.__globals__["__doc__"])(command)
    run_plainly(app)
