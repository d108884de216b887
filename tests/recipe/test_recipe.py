import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from classic_rcnn import RcnnError, Recipe
from classic_rcnn.recipe.presets import PRESETS, SEARCH_AND_RIDGE
from classic_rcnn.recipe.recipe import flatten, read_settings


def test_defaults_are_the_papers():
    expected = {
        "proposals.engine": "opencv",
        "proposals.mode": "fast",
        "warp.size": 227,
        "warp.context": 16,
        "features.backbone": "alexnet",
        "features.layer": "fc7",
        "finetune.iterations": 70_000,
        "finetune.rate": 0.001,
        "finetune.step": 20_000,
        "finetune.positive_iou": 0.5,
        "svm.negative_iou": 0.3,
        "svm.c": 0.001,
        "regression.min_iou": 0.6,
        "regression.penalty": 1000,
        "nms.iou": 0.3,
        "nms.max_candidates": 100,
    }
    assert Recipe.preset("paper").flat().items() >= expected.items()


@pytest.mark.parametrize("name", PRESETS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_toml_round_trip(name, encoding, tmp_path):
    recipe = Recipe.preset(name, {"features.weights": 'C:\\poids "é"\\w.pth', "finetune.rate": 1e-5})
    (tmp_path / "r.toml").write_text(recipe.to_toml(), encoding=encoding, newline="\r\n")
    assert Recipe().override(read_settings(tmp_path / "r.toml")) == recipe


def test_values_may_be_text_nested_or_numpy():
    expected = Recipe.preset("small", {"svm.negative_iou": 0.5, "seed": 3})
    assert Recipe.preset("small", {"svm": {"negative_iou": "0.5"}, "seed": np.int64(3)}) == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"svm.negativ_iou": 0.4}, "did you mean svm.negative_iou"),
        ({"iterations": 4}, "did you mean localiser.iterations or finetune.iterations"),
        ({"svm.negative_iou": 30}, "svm.negative_iou cannot be 30"),
        ({"svm.c": "nan"}, "svm.c cannot be"),
        ({"warp.mode": "square"}, "choose from anisotropic, square-context, square-pad"),
        ({"warp.size": 32}, "under half of warp.size"),
        ({"classifier": "softmax", "finetune.iterations": 0}, "needs finetune.iterations"),
    ],
)
def test_mistakes_are_named(overrides, message):
    with pytest.raises(RcnnError, match=message):
        Recipe.preset("paper", overrides)


def test_a_files_fault_names_the_file(tmp_path):
    (tmp_path / "mine.toml").write_text("[svm]\nc = 0,1\n")
    with pytest.raises(RcnnError, match=r"mine\.toml.*line 2"):
        read_settings(tmp_path / "mine.toml")


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| `([a-z_.]+)` \|", page, re.MULTILINE) == list(Recipe().flat())


def test_the_manuals_recipe_without_a_localiser_is_the_modern_of_format_1():
    page = (Path(__file__).parents[2] / "docs/modern.md").read_text(encoding="utf-8")
    assert flatten(tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])) == SEARCH_AND_RIDGE
