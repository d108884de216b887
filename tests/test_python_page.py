"""The examples of docs/python.md, with presets that are small enough for a test."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import classic_rcnn as rcnn
from classic_rcnn.recipe.presets import PRESETS


def test_the_examples_run_and_do_what_they_say(blob_folder, make_blobs, tiny, random_weights, tmp_path, monkeypatch):
    frozen = {"features.backbone": "test_resnet", "features.weights": str(random_weights("test_resnet"))}
    frozen |= {"pooling.size": 160, "pooling.channels": 16, "pooling.grid": 3, "proposals.limit": 60, "svm.c": 0.01}
    monkeypatch.setitem(
        PRESETS,
        "modern",
        PRESETS["modern"] | frozen | {"svm.passes": 1, "localiser.iterations": 20, "localiser.batch": 1},
    )
    monkeypatch.setitem(PRESETS, "small", tiny)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(blob_folder, "my_data")
    Path("photos").mkdir()
    new = make_blobs(3, seed=4)
    for name, sample in zip(["photo.jpg", "photos/a.png", "photos/b.png"], new, strict=True):
        Image.fromarray(sample.image()).save(name)

    page, made = (Path(__file__).parents[1] / "docs/python.md").read_text(encoding="utf-8"), {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, made)

    assert made["found"].counts() == {"disc": 1, "square": 1}
    assert made["counts"] == [made["detector"].detect(sample.image()).counts() for sample in new.samples[1:]]
    assert (made["tuned"].min_score["disc"], made["tuned"].recipe.nms.iou) == (0.3, 0.5)
    for name in ("windowed", "again", "logistic"):
        assert rcnn.evaluate(made[name], new)["voc07"]["mAP"] > 0.9, name
    assert (made["rows"].shape[0], made["rows"].dtype) == (len(made["boxes"]), np.float32)
    assert made["overlaps"].shape == (len(made["boxes"]), len(made["scored"]))
    assert made["kept"][0] == 0
    assert made["ablation"].baseline.map == pytest.approx(1, abs=0.1)
    assert "Keep the best proposals" in Path("page.html").read_text(encoding="utf-8")
