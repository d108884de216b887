"""The commands that train: train and demo."""

from pathlib import Path
from typing import Annotated

from typer import Option

from classic_rcnn.cli import options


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
    scheduler: options.Scheduler = None,
) -> None:
    """Train a detector and evaluate it. The same command resumes."""
    from classic_rcnn.cli.output import print_metrics
    from classic_rcnn.runs.machine import Machine
    from classic_rcnn.runs.source import Source

    recipe = options.recipe_from(preset, recipe_file, changes, weights)
    source = Source.of(data, format, images, train_split, test_split)
    with Machine(device, jobs, cache, scheduler) as machine:
        splits = source.splits(out)
        if preset is None and recipe_file is None:
            options.require_gpu(recipe, splits, machine, ["train", str(data), "--out", str(out)])

        from classic_rcnn.runs.run import Run

        with Run(out, splits, recipe, machine, source=source, overwrite=overwrite) as run:
            if not splits.test:
                run.train()
                print(f"The model is in {out / 'model'}. With no test images, there are no figures and no report.")
                return
            print_metrics(run.evaluate())
    print(f"\nThe model is in {out / 'model'}, and the report in {out / 'report.html'}.")


def demo(
    out: Annotated[Path, Option(metavar="RUN", help="The run folder.")] = Path("runs/demo"),
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    jobs: options.Jobs = None,
    cache: options.CacheFolder = None,
) -> None:
    """Train the small preset on generated shapes; run the bundled model on photographs."""
    from classic_rcnn.cli.output import print_metrics
    from classic_rcnn.runs.demo import draw_photographs, run_demo
    from classic_rcnn.runs.machine import Machine

    machine = Machine(device, jobs, cache)
    print_metrics(run_demo(out, machine, overwrite))
    print("\nThe shapes are a smoke test: their mAP says nothing of accuracy on photographs.")
    print(f"The report is {out / 'report.html'}.", flush=True)
    draw_photographs(out, machine)
    print(f"The pictures, of the shapes and of the bundled model on photographs, are in {out / 'pictures'}.")
