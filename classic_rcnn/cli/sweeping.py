"""The commands that train several detectors: ablate and compare."""

from pathlib import Path
from typing import Annotated

from typer import Option

from classic_rcnn.cli import options
from classic_rcnn.errors import RcnnError
from classic_rcnn.recipe.presets import PRESETS

Out = Annotated[Path, Option("--out", metavar="DIR", help="For results.csv and report.html.")]
Subset = Annotated[int | None, Option(metavar="N", min=1, help="Use at most N images on each side.")]


def ablate(
    data: options.Data,
    out: Out,
    study: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="svm-iou, finetune-iou, regression-iou, nms-iou, warp, layers, classifier, refinement or proposals.",
        ),
    ] = None,
    vary: Annotated[
        list[str] | None, Option(metavar="KEY=A,B,C", help="Any setting and its values; several make a grid.")
    ] = None,
    subset: Subset = None,
    overwrite: options.Overwrite = False,
    preset: options.Preset = None,
    recipe_file: options.RecipeFile = None,
    changes: options.Set = None,
    weights: options.Weights = None,
    format: options.Format = None,
    images: options.Images = None,
    train_split: Annotated[str | None, Option(metavar="NAME", help="By default train.")] = None,
    test_split: Annotated[str | None, Option(metavar="NAME", help="By default val, else a held-out fifth.")] = None,
    device: options.Device = "auto",
    jobs: options.Jobs = None,
    cache: options.CacheFolder = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Measure what a setting is worth, with error bars. The same command resumes."""
    from classic_rcnn.cli.output import print_ablation
    from classic_rcnn.experiments.studies import ON_THE_TEST_SPLIT, choose, suits
    from classic_rcnn.runs.machine import Machine
    from classic_rcnn.runs.source import Source

    recipe = options.recipe_from(preset, recipe_file, changes, weights)
    chosen = choose(study, _values_to_vary(vary), recipe)
    with Machine(device, jobs, cache, scheduler) as machine:
        source = Source.of(data, format, images, train_split, test_split)
        splits = source.splits(out, spare_test=study not in ON_THE_TEST_SPLIT, subset=subset)
        if preset is None and recipe_file is None:
            which = ["--study", study] if study else [word for text in vary or [] for word in ("--vary", text)]
            suited = [name for name in PRESETS if study is None or suits(study, recipe.preset(name))]
            options.require_gpu(recipe, splits, machine, ["ablate", str(data), "--out", str(out), *which], suited)

        from classic_rcnn.experiments.sweep import Sweep

        ablation = Sweep(out, splits, recipe, chosen, machine).run(overwrite)
    print_ablation(ablation)
    _finish(out, {row.variant.name: row.error for row in ablation.rows})


def _values_to_vary(vary: list[str] | None) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for text in vary or []:
        key, _, listed = text.partition("=")
        values.setdefault(key.strip(), []).extend(value.strip() for value in listed.split(",") if value.strip())
        if not values[key.strip()]:
            raise RcnnError(f"--vary {text}: write it as KEY=A,B,C, such as svm.negative_iou=0.2,0.3,0.4")
    return values


def compare(
    data: options.Data,
    out: Out,
    presets: Annotated[
        str | None, Option(metavar="A,B,C", help="By default all of them, but for paper where there is no GPU.")
    ] = None,
    subset: Subset = None,
    overwrite: options.Overwrite = False,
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
    """Train several presets on one split, and set them side by side. The same command resumes."""
    from classic_rcnn.cli.output import print_comparison
    from classic_rcnn.experiments.comparison import compare_presets
    from classic_rcnn.runs.machine import Machine
    from classic_rcnn.runs.source import Source

    with Machine(device, jobs, cache, scheduler) as machine:
        names = [name.strip() for name in (presets or "").split(",") if name.strip()]
        names = names or [name for name in PRESETS if name != "paper" or machine.device.type == "cuda"]
        recipes = {name: options.recipe_from(name, None, changes, weights) for name in names}
        source = Source.of(data, format, images, train_split, test_split)
        comparison = compare_presets(out, source, source.splits(out, subset=subset), recipes, machine, overwrite)
    print_comparison(comparison)
    for warning in comparison.splits.warnings:
        print(warning)
    _finish(out, comparison.errors)


def _finish(out: Path, errors: dict[str, str]) -> None:
    print(f"The table is {out / 'results.csv'}, and the report {out / 'report.html'}.")
    if failed := [f"{name}: {error}" for name, error in errors.items() if error]:
        raise RcnnError(
            "\n".join([f"{len(failed)} of {len(errors)} failed; the same command tries them again", *failed])
        )
