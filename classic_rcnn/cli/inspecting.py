"""The commands that look at things: check, propose, recipe, cache."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Option

from classic_rcnn.cli import options
from classic_rcnn.errors import RcnnError


def check(
    data: options.Data,
    out: Annotated[Path | None, Option(metavar="DIR", help="Draw the labels here, as they were read.")] = None,
    format: options.Format = None,
    images: options.Images = None,
    as_json: options.Json = False,
) -> None:
    """Show a data set's splits, classes, box sizes and problems."""
    from classic_rcnn.cli import output
    from classic_rcnn.data.checks import summarise
    from classic_rcnn.data.loading import read_collection

    summary = summarise(collection := read_collection(data, format=format, images=images))
    (output.print_json if as_json else output.print_summary)(summary)
    if out:
        from classic_rcnn.runs.label_pictures import write_label_pictures

        write_label_pictures(collection.dataset(), out)


def propose(
    data: options.Data,
    split: options.Split = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the boxes here, as JSON.")] = None,
    model: options.Model = None,
    preset: options.Preset = None,
    recipe_file: options.RecipeFile = None,
    changes: options.Set = None,
    weights: options.Weights = None,
    format: options.Format = None,
    images: options.Images = None,
    device: options.Device = "auto",
    jobs: options.Jobs = None,
    cache: options.CacheFolder = None,
    as_json: options.Json = False,
) -> None:
    """Find region proposals, with their recall and MABO where there are labels."""
    from classic_rcnn.cli import output
    from classic_rcnn.evaluation.recall import proposal_quality
    from classic_rcnn.runs import propose as proposing
    from classic_rcnn.runs.machine import Machine
    from classic_rcnn.runs.source import Source

    if model and (preset or recipe_file or changes):
        raise RcnnError("give either --model or a recipe, not both")
    settings = options.recipe_from(preset, recipe_file, changes, weights)
    if out:
        proposing.require_replaceable(out)
    name, dataset = proposing.images_to_search(Source.of(data, format, images), split)
    machine = Machine(device, jobs, cache)
    found = (
        proposing.propose_as_model(dataset, model, machine) if model else proposing.propose(dataset, settings, machine)
    )
    if out:
        proposing.write_proposals(out, dataset, found)
    quality = proposal_quality(dataset, found)
    if as_json:
        output.print_json({"split": name, **quality})
    else:
        output.print_proposal_quality(name, quality)


def recipe(
    preset: options.Preset = None,
    recipe_file: options.RecipeFile = None,
    changes: options.Set = None,
    weights: options.Weights = None,
) -> None:
    """Print every setting that the recipe reads, as TOML that --recipe reads back."""
    print(options.recipe_from(preset, recipe_file, changes, weights).to_toml(only_read=True), end="")


def cache(
    prune: Annotated[bool, Option("--prune", help="Evict the least recently used, down to the limit.")] = False,
    clear: Annotated[bool, Option("--clear", help="Remove all but fine-tuned networks and checkpoints.")] = False,
    folder: options.CacheFolder = None,
) -> None:
    """Show what the cache holds, or free its space."""
    from classic_rcnn.cli.output import print_table
    from classic_rcnn.runs.cache import NETWORKS, Cache
    from classic_rcnn.units import file_size

    store = Cache(folder)
    if clear:  # even those of finished runs, since a change of any later setting starts from them
        store.pinned |= {f"{NETWORKS}/{path.stem}" for path, _ in store.entries() if path.parent.name == NETWORKS}
    if prune or clear:
        print(f"Freed {file_size(store.prune(0 if clear else None))}.")
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for path, stat in store.entries():
        counts[path.parent.name] += 1
        sizes[path.parent.name] += stat.st_size
    if counts:
        print_table(["Stage", "Entries", "Size"], [(k, f"{counts[k]:,}", file_size(n)) for k, n in sizes.most_common()])
    print(f"{store.folder}: {file_size(sizes.total())} of {file_size(store.limit)} (set by RCNN_CACHE_GB)")
    if clear and counts[NETWORKS]:
        print(f"Fine-tuned networks and checkpoints are kept. To give them up, delete {store.folder / NETWORKS}.")
