import json

import numpy as np
import pytest
import safetensors.numpy
import torch
from PIL import Image

from classic_rcnn import Detector, RcnnError


@pytest.fixture
def saved(tiny_detector, tmp_path):
    tiny_detector.save(tmp_path / "model")
    return tmp_path / "model"


def test_a_loaded_model_finds_the_same_in_a_path_an_array_or_a_pil_image(tiny_detector, saved, make_blobs, tmp_path):
    image = make_blobs(1, seed=2)[0].image()
    Image.fromarray(image).save(tmp_path / "é image.png")
    expected, loaded = tiny_detector.detect(image, min_score=0), Detector.load(saved, device="cpu")
    for source in (image, Image.fromarray(image), str(tmp_path / "é image.png")):
        found = loaded.detect(source, min_score=0)
        assert np.array_equal(found.boxes, expected.boxes)
        assert np.array_equal(found.scores, expected.scores)
    assert (np.diff(expected.scores) <= 0).all()
    assert sorted(loaded.classes[label] for label in loaded.detect(image).labels) == ["disc", "square"]


def test_a_model_is_json_and_float_safetensors_and_saving_again_leaves_no_litter(tiny_detector, saved):
    (saved / f"weights-{'0' * 16}.safetensors").write_bytes(b"an earlier model's")
    (saved / "weights-mine.safetensors").write_bytes(b"the user's")
    tiny_detector.save(saved)
    weights = json.loads((saved / "model.json").read_text())["weights"]
    assert {path.name for path in saved.iterdir()} == {"model.json", weights, "weights-mine.safetensors"}
    assert {array.dtype.kind for array in safetensors.numpy.load_file(saved / weights).values()} == {"f"}


def test_a_model_opens_on_a_processor_without_its_precision(saved, make_blobs, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    detector = Detector.load(saved, device="cpu")
    assert detector.recipe.features.precision == "fp32"
    assert len(detector.detect(make_blobs(1, seed=2)[0].image())) == 2


@pytest.mark.parametrize("shape", [(1, 1), (8, 8), (20, 2000), (2000, 20), (300, 400)])
def test_odd_flat_images_give_boxes_inside_them_or_none(tiny_detector, shape):
    found = tiny_detector.detect(np.full((*shape, 3), 90, np.uint8), min_score=0)
    assert found.boxes.shape == (len(found), 4)
    assert ((found.boxes >= 0) & (found.boxes <= shape[::-1] * 2)).all()


def test_faults_in_a_model_are_named(saved, tmp_path):
    with pytest.raises(RcnnError, match="nowhere: no model here"):
        Detector.load(tmp_path / "nowhere")
    [weights] = saved.glob("*.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(RcnnError, match="missing or damaged"):
        Detector.load(saved)
    (saved / "model.json").write_text('{"classic_rcnn_model": 99}')
    with pytest.raises(RcnnError, match=r"format 99.*upgrade"):
        Detector.load(saved)


def test_another_programs_model_is_not_written_over(tiny_detector, tmp_path):
    (tmp_path / "model.json").write_text("{}")
    with pytest.raises(RcnnError, match="another program"):
        tiny_detector.save(tmp_path)


def test_a_threshold_only_cuts_the_list(tiny_detector, make_blobs):
    image = make_blobs(1, seed=3)[0].image()
    every = tiny_detector.detect(image, min_score=0)
    best = [every.scores[every.labels == label].max() for label in (0, 1)]
    for least, classes in [(min(best), 2), (max(best), 1), (1.0, 0)]:
        found = tiny_detector.detect(image, min_score=least)
        assert np.array_equal(found.boxes, every.above(least).boxes)
        assert len(set(found.labels)) == classes
