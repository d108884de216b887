import shlex
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

from classic_rcnn import Dataset, Recipe
from classic_rcnn.cli.main import app
from classic_rcnn.evaluation.mistakes import Cause, Mistakes
from classic_rcnn.recipe.auto import derive
from classic_rcnn.recipe.presets import PRESETS
from classic_rcnn.report.advice import Origin, advise


def images(count, labels):
    boxes = [[[0, 0, 20, 20]] * len(labels)] * count
    return Dataset.from_arrays([np.zeros((40, 40), np.uint8)] * count, boxes, [labels] * count)


TRAIN, TEST = images(60, ["cat", "cat", "dog"]), images(1, ["cat"] * 40)


def advice(counts, preset="paper", overrides=None, train=TRAIN, test=TEST):
    recipe, causes = Recipe.preset(preset, overrides), np.repeat(list(counts), list(counts.values()))
    zeros, origin = np.zeros(len(causes), int), Origin(Path("/my runs/a"), ["/my data", "--format", "voc"], train)
    return advise(recipe.override(derive(train, recipe)), origin, test, Mistakes(zeros, causes, zeros, zeros))


@pytest.mark.parametrize("preset", PRESETS)
def test_every_command_can_be_pasted(preset):
    poor = {"refinement": "none", "nms.iou": 0.8, "proposals.limit": 100}
    for piece in (piece for cause in Cause for piece in advice({cause: 20}, preset, poor).pieces):
        program, name, *arguments = shlex.split(piece.command)
        parsed = get_command(app).commands[name].make_context(name, arguments).params
        assert program == "rcnn"
        if name == "train":
            assert (Path(parsed["data"]), parsed["format"]) == (Path("/my data"), "voc")
            assert Path(parsed["out"]).match("/my runs/a-*")
            Recipe.preset(preset, poor).override(dict(change.split("=") for change in parsed["changes"] or []))
        else:
            assert Path(parsed["model"]) == Path("/my runs/a")


@pytest.mark.parametrize(
    ("preset", "overrides", "cause", "expected"),
    [
        ("paper", {"proposals.limit": 300}, Cause.NEVER_PROPOSED, "Set proposals.limit=1000"),
        ("paper", {}, Cause.NEVER_PROPOSED, "Train the modern preset"),
        ("paper", {"refinement": "none"}, Cause.LOCALISATION, "Set refinement=ridge"),
        ("modern", {"refinement": "canny"}, Cause.BADLY_PLACED, "Set refinement=head"),
        ("small", {"nms.iou": 0.7}, Cause.DUPLICATE, "Set nms.iou=0.3"),
        ("modern", {}, Cause.BACKGROUND, "Label more images"),
    ],
)
def test_the_first_piece_fits_the_cause_and_the_recipe(preset, overrides, cause, expected):
    assert advice({cause: 20}, preset, overrides).pieces[0].title.startswith(expected)


def test_the_commonest_cause_comes_first_and_a_rare_one_is_passed_over():
    poor = {"refinement": "none", "nms.iou": 0.7}
    first, second = advice({Cause.LOCALISATION: 30, Cause.DUPLICATE: 70}, overrides=poor).pieces
    assert (first.figure, second.title) == ("70 of the 100 mistakes (70%) are duplicates.", "Set refinement=ridge")
    assert "ridge" not in str(advice({Cause.LOCALISATION: 5, Cause.DUPLICATE: 95}, overrides=poor))


def test_few_images_are_told_only_to_label_more_of_the_classes_that_need_it():
    train = images(8, ["raccoon"] * 7 + ["car", "bus", "bus"])
    [piece] = advice({Cause.LOCALISATION: 20}, overrides={"refinement": "none"}, train=train).pieces
    assert piece.title == "Label more images"
    assert piece.figure.endswith("car (8), bus (16).")


def test_with_next_to_no_mistakes_it_says_so():
    given = advice({Cause.DUPLICATE: 4})
    assert given.pieces == []
    assert given.why_none.startswith("Next to no mistakes: 4 for 40 objects.")
