"""What to do next, judged by a run's commonest mistakes. docs/reports.md says where each change was seen to help."""

import os
import shlex
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.evaluation.mistakes import Cause, Mistakes
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import resolved

_MOST_PIECES, _MOST_CLASSES = 2, 8
_FEW_IMAGES, _FEW_BOXES = 50, 50  # in training; the second is for one class
_FEW_TEST_OBJECTS, _FEW_MISTAKES = 30, 5
_NEGLIGIBLE = 0.02  # mistakes for each object
_LEAST_SHARE = 0.1  # of the mistakes, for a cause to be worth a change


class Origin(NamedTuple):
    """Where a run came from, for commands that can be pasted."""

    folder: Path
    data_arguments: Sequence[str]  #: DATA, and the options that say how it is read and split
    train: Dataset


@dataclass(frozen=True)
class Piece:
    """One piece of advice."""

    title: str
    figure: str  #: the count that prompts it, as a sentence
    reason: str
    command: str


@dataclass(frozen=True)
class Advice:
    pieces: list[Piece]
    why_none: str = ""


class _Rule(NamedTuple):
    causes: tuple[Cause, ...]
    what: str
    change: Callable[[Recipe], dict[str, Any] | None]  #: None for a recipe that it does not suit
    reason: str


def advise(recipe: Recipe, origin: Origin, test: Dataset, mistakes: Mistakes) -> Advice:
    """``recipe`` is a detector's, with nothing at ``auto``. With few images, the only advice is to label more."""
    objects, total = sum(int((~sample.difficult).sum()) for sample in test), len(mistakes)
    if len(origin.train) < _FEW_IMAGES or objects < _FEW_TEST_OBJECTS:
        return Advice([_label_more(origin, objects)])
    if total < max(_FEW_MISTAKES, _NEGLIGIBLE * objects):
        return Advice([], f"Next to no mistakes: {total:,} for {objects:,} objects. Nothing here asks for a change.")

    pieces = []
    for rule in sorted(_RULES, key=lambda rule: -len(mistakes.of(*rule.causes))):
        count = len(mistakes.of(*rule.causes))
        if count >= max(_FEW_MISTAKES, _LEAST_SHARE * total) and (change := rule.change(recipe)):
            settings = [f"{key}={value}" for key, value in change.items()]
            options = ["--recipe", str(origin.folder / "recipe.toml"), *(w for one in settings for w in ("--set", one))]
            figure = f"{count:,} of the {total:,} mistakes ({count / total:.0%}) are {rule.what}."
            command = _train(origin, next(iter(change)).replace(".", "-"), options)
            pieces.append(Piece(f"Set {' and '.join(settings)}", figure, rule.reason, command))
    if not recipe.reads("localiser"):
        figure = f"This detector makes {total:,} mistakes on {objects:,} objects."
        reason = "If what you want is the best detector, that preset was the most accurate wherever they were compared."
        pieces.append(
            Piece("Train the modern preset", figure, reason, _train(origin, "modern", ["--preset", "modern"]))
        )
    return Advice([*pieces, _label_more(origin, objects)][:_MOST_PIECES])


def _label_more(origin: Origin, test_objects: int) -> Piece:
    train = origin.train
    counts = np.bincount(
        np.concatenate([sample.labels[~sample.crowd] for sample in train]), minlength=len(train.classes)
    )
    rarest = np.argsort(counts, kind="stable")
    needy = rarest[: np.clip((counts < _FEW_BOXES).sum(), 1, _MOST_CLASSES)]
    named = ", ".join(f"{train.classes[label]} ({counts[label]:,})" for label in needy)
    figure = f"Training images: {len(train):,}. These classes have the fewest boxes: {named}."
    reason = (
        f"Test objects: {test_objects:,}, too few to judge a setting by. "
        * (test_objects < _FEW_TEST_OBJECTS)
        + "Put unlabelled images in a folder named photos, let this model label them, correct its boxes, and add them "
        "to your data."
    )
    arguments = ["detect", "photos", "--model", str(origin.folder), "--out", "prelabelled", "--export", "coco"]
    return Piece("Label more images", figure, reason, _command(arguments))


def _train(origin: Origin, suffix: str, options: list[str]) -> str:
    return _command(["train", *origin.data_arguments, "--out", f"{origin.folder}-{suffix}", *options])


def _command(arguments: list[str]) -> str:
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["rcnn", *arguments])


def _more_proposals(recipe: Recipe) -> dict[str, Any] | None:
    is_short = recipe.reads("proposals.mode") and 0 < resolved(recipe.proposals.limit) < 1000
    return {"proposals.limit": 1000, "proposals.engine": "native"} if is_short else None


def _regression(recipe: Recipe) -> dict[str, Any] | None:
    if recipe.refinement not in ("none", "canny"):
        return None
    return {"refinement": "head" if recipe.reads("localiser") else "ridge"}


_RULES = [
    _Rule(
        (Cause.NEVER_PROPOSED,),
        "objects that were never proposed",
        _more_proposals,
        "This recipe keeps few of the search's boxes. More of them cover more objects, and take longer.",
    ),
    _Rule(
        (Cause.LOCALISATION, Cause.BADLY_PLACED),
        "poorly localised boxes, or objects missed for one",
        _regression,
        "This recipe does not regress its boxes. A regressor learns to move a loose box onto its object.",
    ),
    _Rule(
        (Cause.DUPLICATE,),
        "duplicates",
        lambda recipe: {"nms.iou": 0.3} if resolved(recipe.nms.iou) > 0.6 else None,
        "This recipe lets boxes of one class overlap a great deal. NMS would remove more of them.",
    ),
]
