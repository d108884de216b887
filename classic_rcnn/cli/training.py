"""The commands that train: train and demo."""

from pathlib import Path
from typing import Annotated

from typer import Option

from classic_rcnn.cli import options
from classic_rcnn.errors import RcnnError

# The paper preset on one core with bf16 and VNNI instructions. With AVX2 alone, allow twice as long.
_CORE_SECONDS_AN_ITERATION, _CORE_SECONDS_AN_IMAGE = 2.0, 5.0


def train(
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
    jobs: options.Jobs = None,
    cache: options.CacheFolder = None,
) -> None:
    """Train a detector and evaluate it. The same command resumes."""
    from classic_rcnn.cli.output import print_metrics
    from classic_rcnn.pipeline.machine import Machine
    from classic_rcnn.pipeline.source import Source

    recipe = options.recipe_from(preset, recipe_file, changes, weights)
    source, machine = Source.of(data, format, images, train_split, test_split), Machine(device, jobs, cache)
    splits = source.splits()
    if preset is None and recipe_file is None and machine.device.type == "cpu":
        iterations = recipe.finetune.iterations
        work = (0 if iterations == "auto" else iterations) * _CORE_SECONDS_AN_ITERATION
        work += (len(splits.train) + len(splits.test)) * _CORE_SECONDS_AN_IMAGE
        from classic_rcnn.features.hardware import runs_well

        work *= 1 if runs_well("bf16", machine.device) else 2
        raise RcnnError(_advice_without_gpu(work / machine.jobs, data, out))

    from classic_rcnn.pipeline.run import Run

    print_metrics(Run(out, splits, recipe, machine, source=source, overwrite=overwrite).evaluate())
    print(f"\nThe model is in {out / 'model'}, and the report in {out / 'report.html'}.")


def _advice_without_gpu(seconds: float, data: Path, out: Path) -> str:
    import shlex

    from classic_rcnn.units import duration

    command = f"  rcnn train {shlex.quote(str(data))} --out {shlex.quote(str(out))} --preset"
    return (
        f"with no GPU, the default preset, paper, would take roughly {duration(seconds)} here. Name a preset:\n"
        f"{command} modern   # the best detector, in minutes\n"
        f"{command} small    # every stage of the paper, on a small network\n"
        f"{command} paper    # the 2014 method, however long it takes"
    )


def demo(
    out: Annotated[Path, Option(metavar="RUN", help="The run folder.")] = Path("runs/demo"),
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    jobs: options.Jobs = None,
    cache: options.CacheFolder = None,
) -> None:
    """Train the small preset on generated shapes; run the bundled model on photographs."""
    from classic_rcnn.cli.output import print_metrics
    from classic_rcnn.pipeline.demo import draw_photographs, run_demo
    from classic_rcnn.pipeline.machine import Machine

    machine = Machine(device, jobs, cache)
    print_metrics(run_demo(out, machine, overwrite))
    print("\nThe shapes are a smoke test: their mAP says nothing of accuracy on photographs.")
    print(f"The report is {out / 'report.html'}.", flush=True)
    draw_photographs(out, machine)
    print(f"The pictures, of the shapes and of the bundled model on photographs, are in {out / 'pictures'}.")
