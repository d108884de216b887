import json
import shutil
from pathlib import Path

import pytest

import classic_rcnn as rcnn
from classic_rcnn.recipe.presets import PRESETS


@pytest.fixture
def run(blob_folder, quick, tiny_modern, tmp_path, monkeypatch):
    """Runs a notebook's cells on blobs, with tiny networks behind the presets, and returns its variables."""
    monkeypatch.setitem(PRESETS, "modern", PRESETS["modern"] | tiny_modern | {"localiser.iterations": 12})
    monkeypatch.setitem(PRESETS, "small", quick | {"features.layer": "fc7", "warp.size": 32, "warp.context": 2})
    monkeypatch.chdir(tmp_path)
    shutil.copytree(blob_folder, "my_data")

    def cells_of(name):
        notebook, made = json.loads((Path(__file__).parents[1] / "examples" / name).read_text(encoding="utf-8")), {}
        for cell in notebook["cells"]:
            if cell["cell_type"] == "code":
                assert cell["outputs"] == []
                exec("".join(cell["source"]), made)
        return made

    return cells_of


def test_the_paper_stage_by_stage(run):
    made = run("paper_stage_by_stage.ipynb")
    assert list(made["training"].results) == made["recipe"].stages
    assert rcnn.evaluate(made["detector"], made["test"])["voc07"]["mAP"] > 0.5


def test_your_own_images(run):
    made = run("your_own_images.ipynb")
    assert {name: count["true"] for name, count in made["metrics"]["counts"].items()} == {"disc": 3, "square": 3}
    assert (made["again"].min_score, len(made["again"].trained_on)) == (0.3, 11)
