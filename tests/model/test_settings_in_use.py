"""What a detector does with its settings, and with a torch or a machine that lacks something."""

import json
import tomllib
from fractions import Fraction

import numba
import numpy as np
import pytest
import torch
from PIL import Image

import classic_rcnn as rcnn
from classic_rcnn.cli.main import app
from classic_rcnn.data.video import VideoFrame, write_video
from classic_rcnn.ops.kernels import compiled
from classic_rcnn.recipe.presets import PRESETS
from classic_rcnn.recipe.recipe import flatten


def test_a_change_that_no_part_reads_gets_a_notice(capsys):
    recipe = rcnn.Recipe.preset("modern", {"rpn.batch": 64, "warp.size": 64, "svm.c": 0.1, "roi.images": 2})
    assert (
        capsys.readouterr().err == "No part of this recipe reads warp.size or rpn.batch, so the change has no effect.\n"
    )
    assert recipe.rpn.batch == 64


@pytest.mark.parametrize("preset", PRESETS)
def test_a_recipe_is_printed_without_what_it_does_not_read_and_reads_back(preset, capsys, tmp_path):
    recipe = rcnn.Recipe.preset(preset)
    app(["recipe", "--preset", preset], standalone_mode=False)
    printed = capsys.readouterr().out
    settings = flatten(tomllib.loads(printed))
    assert ("rpn.batch" in settings, "svm.c" in settings) == (preset == "faster-rcnn", "rcnn" not in preset)
    (tmp_path / "whole.toml").write_text(recipe.to_toml())  # as 0.2.0 printed it
    app(["recipe", "--recipe", str(tmp_path / "whole.toml")], standalone_mode=False)
    assert capsys.readouterr() == (printed, "")
    assert rcnn.Recipe.preset("paper", settings) == recipe


def test_thresholds_and_the_overlap_change_without_training_and_are_saved(tiny_detector, make_blobs, tmp_path):
    image = make_blobs(1, seed=2)[0].image()
    tiny_detector.with_settings(min_score={"disc": 0.0}, nms_iou=0.9).save(tmp_path)
    counts = rcnn.Detector.load(tmp_path, device="cpu").detect(image).counts()
    assert counts["disc"] > tiny_detector.detect(image, min_score=0).counts()["disc"]
    assert counts["square"] < counts["disc"]
    for wrong in ({"min_score": 2}, {"min_score": {"cat": 0.5}}, {"nms_iou": -1}):
        with pytest.raises(rcnn.RcnnError):
            tiny_detector.with_settings(**wrong)


def test_many_sources_come_back_in_order(tiny_detector, make_blobs, tmp_path):
    images = [sample.image() for sample in make_blobs(5, seed=2)]
    (tmp_path / "folder").mkdir()
    for number in (0, 1):
        Image.fromarray(images[number]).save(tmp_path / "folder" / f"{number}.png")
    write_video(tmp_path / "clip.mp4", (VideoFrame(n, n / 10, image) for n, image in enumerate(images)), Fraction(10))
    results = list(tiny_detector.detect_many([tmp_path / "folder", images[3], tmp_path / "clip.mp4"], every=2))
    shown = [int(np.argmin([np.abs(found.image - one.astype(int)).sum() for one in images])) for found in results]
    assert shown == [0, 1, 3, 0, 2, 4]
    assert all(np.array_equal(found.boxes, tiny_detector.detect(found.image).boxes) for found in results)


def test_a_model_sees_16_bits_by_the_rule_that_it_was_saved_with(tiny_detector, make_blobs, tmp_path):
    twelve_bits = 16 * make_blobs(1, seed=2)[0].image().astype(np.uint16)
    tiny_detector.save(tmp_path)
    assert rcnn.Detector.load(tmp_path, device="cpu").detect(twelve_bits).image.max() > 200
    document = json.loads((tmp_path / "model.json").read_text())
    del document["depth"]
    (tmp_path / "model.json").write_text(json.dumps(document | {"classic_rcnn_model": 1}))
    old = rcnn.Detector.load(tmp_path, device="cpu")
    assert np.array_equal(old.detect(twelve_bits).image, np.rint(twelve_bits / 257))
    old.save(tmp_path)
    assert rcnn.Detector.load(tmp_path, device="cpu").depth == "full-range"


def test_the_default_path_survives_a_torch_without_onednns_operators(
    tiny_detector, tiny, make_blobs, tmp_path, monkeypatch
):
    tiny_detector.save(tmp_path)
    monkeypatch.setattr(torch.ops, "onednn", object(), raising=False)
    trained = rcnn.train(make_blobs(6), rcnn.Recipe.preset("paper", tiny), device="cpu")
    for detector in (trained, rcnn.Detector.load(tmp_path, device="cpu")):
        assert detector.recipe.features.precision != "int8"
        assert rcnn.evaluate(detector, make_blobs(2, seed=2))["voc07"]["mAP"] > 0.9


def test_loops_compile_where_no_folder_can_be_written_to(monkeypatch):
    def refuse(_):
        raise PermissionError

    def doubled(number):
        return 2 * number

    monkeypatch.setattr("tempfile.TemporaryFile", lambda **options: refuse(options))
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(doubled)
    assert compiled()(doubled)(4) == 8


def test_what_a_user_holds_prints_in_a_line(tiny_detector, make_blobs):
    data = make_blobs(30)
    assert repr(data) == "Dataset(images=30, boxes=60, classes=['square', 'disc'])"
    assert repr(rcnn.Recipe.preset("modern", {"svm.c": 0.1})) == "Recipe.preset('modern', {'svm.c': 0.1})"
    assert max(len(repr(thing)) for thing in (data[0], tiny_detector, tiny_detector.recipe)) < 200
