"""The run folder's own record, ``run.json``, and the rules for what may be written over."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from classic_rcnn.data import names
from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.records import listed
from classic_rcnn.data.splits import Splits
from classic_rcnn.errors import RcnnError
from classic_rcnn.files import write_file
from classic_rcnn.model.storage import read_document
from classic_rcnn.outputs import check_output
from classic_rcnn.progress import say
from classic_rcnn.recipe.presets import SEARCH_AND_RIDGE
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.runs.sides import mostly_remain
from classic_rcnn.runs.source import Source

FORMAT = 2  # a run of format 1 stays so, since the preset modern meant another recipe then
RECORD = "run.json"
OVERWRITE_ADVICE = "choose another folder, or pass --overwrite (in Python, overwrite=True)"


class StageRecord(msgspec.Struct):
    fingerprint: str
    seconds: float
    memory: int = 0  #: the peak, in bytes


class RunRecord(msgspec.Struct):
    format: int
    recipe: dict[str, Any]  #: as it was asked for; ``recipe.toml`` has what ``auto`` resolved to
    source: Source | None  #: None for data that Python handed over
    cache: str
    device: str
    train_split: str
    train_digests: list[str]
    stages: dict[str, StageRecord] = {}  #: those that have finished
    held_out: dict[str, bool] = {}  #: each image's side, where the run chose the sides
    model_digest: str = ""  #: of ``model.json`` as it was saved
    own_parts: dict[str, str] = {}  #: a fingerprint of each of a researcher's parts that made the saved model

    def __post_init__(self) -> None:
        self.recipe = Recipe().override(self.recipe).flat()  # which checks every setting, and adds any that are newer


def read_record(folder: Path) -> RunRecord | None:
    """The folder's record, or None if it has none."""
    if not (path := folder / RECORD).is_file():
        return None
    try:
        document = json.loads(path.read_bytes())
        if document["format"] <= FORMAT:
            return msgspec.convert(document, RunRecord)
    except (ValueError, LookupError, TypeError):
        raise RcnnError(f"{path}: damaged, or not the record of a classic_rcnn run; {OVERWRITE_ADVICE}") from None
    raise RcnnError(f"{folder}: the run has format {document['format']}, newer than {FORMAT}; upgrade classic_rcnn")


class _MeanAp(msgspec.Struct):
    mAP: float
    per_class: dict[str, float]


class _Metrics(msgspec.Struct):
    voc07: _MeanAp
    voc12: _MeanAp
    coco: dict[str, float | None]
    at_threshold: dict[str, float]
    notes: list[str]


def read_metrics(folder: Path) -> dict[str, Any]:
    """The folder's ``metrics.json``. A damaged one raises a ValueError."""
    document = json.loads((path := folder / "metrics.json").read_bytes())
    metrics = msgspec.convert(document, _Metrics)
    if not (
        metrics.voc07.per_class.keys() == metrics.voc12.per_class.keys()
        and len(metrics.coco) >= 12
        and metrics.at_threshold.keys() >= {"min_score", "TP", "FP", "FN", "precision", "recall"}
    ):
        raise RcnnError(f"{path}: some figures are missing")
    return document


def write_json(path: Path, document: object) -> None:
    write_file(path, json.dumps(msgspec.to_builtins(document), indent=1, ensure_ascii=False) + "\n")


def digests_of(data: Dataset) -> list[str]:
    return [sample.digest[:16] for sample in data]


def recipe_to_go_on_with(folder: Path, asked: Recipe) -> Recipe:
    """``asked``, unless that is today's ``modern`` and the folder has a run of format 1 that asked for the same."""
    old = read_record(folder)
    if old is None or old.format > 1 or not asked.has_localiser or old.recipe["features.method"] != "pool":
        return asked
    own, preset = asked.flat(), Recipe.preset("modern").flat()
    if own | {key: old.recipe[key] for key in SEARCH_AND_RIDGE if own[key] == preset[key]} != old.recipe:
        return asked
    say(f"{folder} goes on with its stored recipe, which has no localiser. For one, train into another folder.")
    return Recipe().override(old.recipe)


def claim(folder: Path, new: RunRecord, splits: Splits, overwrite: bool) -> RunRecord | None:
    """Return the record of the run in ``folder``, if it has a sound one. Refuse to replace what ``new`` would lose."""
    refusal = f"holds files that are not a run's; {OVERWRITE_ADVICE}"
    check_output(folder, lambda _: overwrite or (folder / RECORD).is_file(), refusal, is_folder=True)
    if overwrite:
        with suppress(RcnnError):
            return read_record(folder)
        return None
    if (old := read_record(folder)) is not None:
        has_results = not old.stages.keys() <= {"data", "proposals"} or (folder / "model").exists()
        if has_results and (difference := _difference(folder, old, new, splits)):
            raise RcnnError(f"{folder}: holds a run {difference}; {OVERWRITE_ADVICE}")
    return old


def _difference(folder: Path, old: RunRecord, new: RunRecord, splits: Splits) -> str | None:
    """What makes ``new`` another run, and not the old one with some images or labels edited."""
    if changed := [f"{key} was {old.recipe[key]}" for key, value in new.recipe.items() if old.recipe[key] != value]:
        return f"with another recipe ({'; '.join(changed[:4])})"
    # Labels that are added in another folder can give the training split another name.
    splits_named = {record.train_split.removesuffix(f"+{names.OTHER}") for record in (old, new)} - {names.ALL}
    if len(splits_named) > 1 or not mostly_remain(old.train_digests, new.train_digests, splits.subset):
        return "on other training images"
    known, kept = [], names.positions(splits.train.classes)
    with suppress(RcnnError):
        known = read_document(folder)[1]["classes"]
    lost = [name for name in known if names.fold(name) not in kept]
    # A class may be renamed or dropped in the run's own data. Data from Python has no path, and must share a class.
    is_own_data = old.source.path == new.source.path if old.source and new.source else len(lost) < len(known)
    return f"on other classes ({listed(lost)})" if lost and not is_own_data else None
