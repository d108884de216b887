"""The run folder's own record, ``run.json``, and the rules for what may be written over."""

import json
from pathlib import Path
from typing import Any

import msgspec

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.errors import RcnnError
from classic_rcnn.files import write_file
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.runs.source import Source

FORMAT = 1
RECORD = "run.json"
OVERWRITE_ADVICE = "choose another folder, or pass --overwrite (in Python, overwrite=True)"


class Done(msgspec.Struct):
    fingerprint: str
    seconds: float
    memory: int = 0  #: the peak, in bytes


class Record(msgspec.Struct):
    format: int
    recipe: dict[str, Any]  #: as it was asked for; ``recipe.toml`` has what ``auto`` resolved to
    source: Source | None  #: None for data that Python handed over
    cache: str
    device: str
    train_split: str
    train_digests: list[str]
    stages: dict[str, Done] = {}


def read_record(folder: Path) -> Record | None:
    """The folder's record, or None if it has none."""
    if not (path := folder / RECORD).is_file():
        return None
    try:
        document = msgspec.json.decode(path.read_bytes())
        if document["format"] <= FORMAT:
            return msgspec.convert(document, Record)
    except (msgspec.DecodeError, LookupError, TypeError):
        raise RcnnError(f"{path}: damaged, or not the record of a classic_rcnn run") from None
    raise RcnnError(f"{folder}: the run has format {document['format']}, newer than {FORMAT}; upgrade classic_rcnn")


def write_json(path: Path, document: object) -> None:
    write_file(path, json.dumps(msgspec.to_builtins(document), indent=1, ensure_ascii=False) + "\n")


def digests_of(data: Dataset) -> list[str]:
    return [sample.digest[:16] for sample in data]


def holds_files(folder: Path) -> bool:
    """Hidden files aside."""
    if folder.is_file():
        raise RcnnError(f"{folder}: is a file, and a folder is needed")
    return any(folder.glob("[!.]*"))


def claim(folder: Path, new: Record) -> Record | None:
    """Return the record of the run that ``new`` continues, or None for an empty folder. Refuse anything else.

    A run continues when its recipe and split are the same, and its images are, in part at least, the same.
    """
    if (old := read_record(folder)) is None:
        if holds_files(folder):
            raise RcnnError(f"{folder}: holds files that are not a run's; {OVERWRITE_ADVICE}")
        return None
    before = Recipe().override(old.recipe).flat()
    if changed := [f"{key} was {before[key]}" for key, value in new.recipe.items() if before[key] != value]:
        difference = f"with another recipe ({'; '.join(changed[:4])})"
    elif old.train_split != new.train_split or set(old.train_digests).isdisjoint(new.train_digests):
        difference = "on other training images"
    else:
        return old
    if old.stages.keys() <= {"data", "proposals"} and not (folder / "model").exists():
        return None  # it stopped before it had a result to lose
    raise RcnnError(f"{folder}: holds a run {difference}; {OVERWRITE_ADVICE}")
