"""Proposals for a whole data set."""

import re
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.images import find_files, is_image
from classic_rcnn.data.splits import evaluation_split
from classic_rcnn.data.views import in_whole_images, sample_views
from classic_rcnn.errors import RcnnError
from classic_rcnn.files import write_file
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.storage import read_document
from classic_rcnn.outputs import check_output, first_bytes
from classic_rcnn.progress import track
from classic_rcnn.recipe.auto import derive
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.search_store import cached_search
from classic_rcnn.runs.source import Source, require_readable

_ANNOTATION_SUFFIXES = {".xml", ".json", ".yaml", ".yml", ".csv", ".tsv", ".txt"}


def images_to_search(source: Source, split: str | None) -> tuple[str, Dataset]:
    """The split that evaluation would take; or, where there are no annotations, just the images."""
    path = Path(source.path)
    files = find_files(path) if path.is_dir() else [path]
    if files and not any(file.suffix.lower() in _ANNOTATION_SUFFIXES for file in files):
        files = [file for file in files if is_image(file)]
        data = Dataset.from_arrays(files, [[]] * len(files), [[]] * len(files), [])
        names = [file.relative_to(path if path.is_dir() else path.parent).as_posix() for file in files]
        if files:
            return "all", replace(data, samples=[replace(s, name=n) for s, n in zip(data, names, strict=True)])
    return evaluation_split(source.read(), split)


def propose(data: Dataset, recipe: Recipe, machine: Machine) -> list[np.ndarray]:
    """Each image's boxes from selective search, best first."""
    if not recipe.reads("proposals.mode"):
        raise RcnnError(
            "this recipe learns its proposals; train it, and give its run as --model. "
            "For selective search, leave out --preset"
        )
    require_readable(data)
    if data.has_objects:
        recipe = recipe.override(derive(data, recipe))
    views = sample_views(data, recipe)
    found = machine.map(lambda view: cached_search(recipe, machine.cache, InputImage.of_view(view)), views, "proposals")
    return in_whole_images(views, found)


def propose_as_model(data: Dataset, model: Path, machine: Machine) -> list[np.ndarray]:
    """The boxes that a saved model scores. One that uses selective search need not be loaded for that."""
    recipe = Recipe().override(read_document(model)[1]["recipe"])
    if recipe.reads("proposals.mode"):
        return propose(data, recipe, machine)
    from classic_rcnn.detector import Detector
    from classic_rcnn.model.tiling import proposals_in

    require_readable(data)
    detector, views = Detector.load(model, device=machine.device_name), sample_views(data, recipe)
    found = proposals_in(detector.model, map(InputImage.of_view, views), machine.jobs)
    return in_whole_images(views, track(found, len(views), "proposals"))


def write_proposals(path: Path, data: Dataset, proposals: list[np.ndarray]) -> None:
    """JSON: ``[{"image": name, "image_id": id, "boxes": [[x1, y1, x2, y2], ...]}]``."""
    entries = [
        {"image": sample.name, "image_id": sample.id, "boxes": boxes.astype(np.float64).round(2).tolist()}
        for sample, boxes in zip(data, proposals, strict=True)
    ]
    write_file(path, msgspec.json.encode(entries))


def require_replaceable(path: Path) -> None:
    """Refuse to write over anything but earlier proposals."""
    start = re.compile(rb'\[\{"image":".*","image_id":.*,"boxes":')
    check_output(path, lambda file: start.match(first_bytes(file)), "does not hold proposals; choose another file")
