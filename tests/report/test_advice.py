import numpy as np
import pytest

from classic_rcnn import Dataset, Recipe
from classic_rcnn.evaluation.mistakes import Cause, Mistakes
from classic_rcnn.recipe.auto import derive
from classic_rcnn.recipe.presets import PRESETS
from classic_rcnn.report.advice import advise


def objects(count=40, side=100, image=400):
    return Dataset.from_arrays([np.zeros((image, image), np.uint8)], [[[0, 0, side, side]] * count], [[0] * count])


DATA, SMALL = objects(), objects(side=8, image=800)


def recipe_of(preset, overrides=None):
    recipe = Recipe.preset(preset, overrides)
    return recipe.override(derive(DATA, recipe))


def advice(recipe, counts, data=DATA, proposals=10):
    causes = np.repeat(list(counts), list(counts.values()))
    zeros = np.zeros(len(causes), int)
    return advise(recipe, data, [np.zeros((proposals, 4))], Mistakes(zeros, causes, zeros, zeros))


@pytest.mark.parametrize("preset", PRESETS)
def test_every_piece_of_advice_is_a_valid_change_even_when_followed_again_and_again(preset):
    start = recipe_of(preset)
    for cause, data, proposals in [*((cause, DATA, 10) for cause in Cause), (Cause.NEVER_PROPOSED, SMALL, 9000)]:
        recipe, followed = start, 0
        while changes := advice(recipe, {cause: 20}, data, proposals).changes:
            (change,), present = changes, recipe.flat()
            for key, (old, new) in change.values.items():
                assert present[key] == old != new
                assert recipe.override({key: str(new)}).flat()[key] == new  # as text, and alone, as a grid tries it
            recipe, followed = recipe.override(change.overrides), followed + 1
            if followed == 8:
                break
        assert followed > 0


@pytest.mark.parametrize(
    ("preset", "overrides", "cause", "scene", "expected"),
    [
        ("paper", {}, Cause.NEVER_PROPOSED, {}, {"proposals.mode": "quality"}),
        ("small", {}, Cause.NEVER_PROPOSED, {"proposals": 1000}, {"proposals.limit": 2000}),
        ("small", {}, Cause.NEVER_PROPOSED, {"data": SMALL}, {"proposals.min_size": 10}),
        ("faster-rcnn", {}, Cause.NEVER_PROPOSED, {"data": SMALL}, {"rpn.smallest_anchor": 32}),
        ("paper", {"refinement": "none"}, Cause.LOCALISATION, {}, {"refinement": "ridge"}),
        ("fast-rcnn", {"refinement": "canny"}, Cause.BADLY_PLACED, {}, {"refinement": "head"}),
        ("small", {"classifier": "softmax"}, Cause.LOCALISATION, {}, {"classifier": "svm"}),
        ("paper", {}, Cause.DUPLICATE, {}, {"nms.iou": 0.2}),
        ("paper", {}, Cause.NEIGHBOUR, {}, {"nms.iou": 0.4}),
        ("fast-rcnn", {}, Cause.BACKGROUND, {}, {"roi.background_iou": 0}),
        ("paper", {}, Cause.NO_BOX_LEFT, {}, {"nms.max_candidates": 400}),
        ("small", {}, Cause.LOW_SCORE, {}, {"finetune.iterations": 800, "finetune.step": 600}),
        ("modern", {}, Cause.LOW_SCORE, {}, {"pooling.size": 728}),
        ("paper", {}, Cause.OTHER_CLASS, {}, {"features.backbone": "vgg16"}),
        ("paper", {"features.weights": "mine.pth"}, Cause.OTHER_CLASS, {}, {"svm.c": 0.003}),
    ],
)
def test_the_change_fits_the_cause_and_the_recipe(preset, overrides, cause, scene, expected):
    (change,) = advice(recipe_of(preset, overrides), {cause: 20}, **scene).changes
    assert change.overrides == expected


def test_the_two_commonest_causes_are_answered_without_contradiction():
    counts = {Cause.LOW_SCORE: 15, Cause.BACKGROUND: 20, Cause.NEIGHBOUR: 25, Cause.DUPLICATE: 40}
    first, second = advice(Recipe(), counts).changes
    assert first.figure == "40 of the 100 mistakes (40%) are duplicates."
    assert first.train_command.endswith("--recipe RUN/recipe.toml --set nms.iou=0.2")
    assert first.ablate_command == "rcnn ablate DATA --out DIR --recipe RUN/recipe.toml --vary nms.iou=0.3,0.2"
    assert second.overrides == {"svm.passes": 2}
    assert len(advice(Recipe(), {Cause.DUPLICATE: 95, Cause.BACKGROUND: 5}).changes) == 1


@pytest.mark.parametrize(
    ("counts", "data", "why"),
    [
        ({Cause.DUPLICATE: 20}, objects(29), "Too few test objects to tell: 29."),
        ({Cause.DUPLICATE: 4}, DATA, "Next to no mistakes: 4 for 40 objects."),
        ({Cause.DUPLICATE: 19}, objects(1000), "Next to no mistakes: 19 for 1,000 objects."),
        ({Cause.DUPLICATE: 4, Cause.BACKGROUND: 4}, DATA, "No cause stands out"),
    ],
)
def test_with_little_to_go_on_it_says_so(counts, data, why):
    given = advice(Recipe(), counts, data)
    assert given.changes == []
    assert given.why_none.startswith(why)
