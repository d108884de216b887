import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from skimage import data as photographs

import classic_rcnn as rcnn
from classic_rcnn.detector import BUNDLED
from classic_rcnn.model.backbones import FrozenBackbone
from classic_rcnn.model.weights import find_weights
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.stages import Stages


@pytest.fixture(scope="module")
def recipe(random_weights):
    """The modern preset on a small transformer that needs no download."""
    backbone = "test_vit"
    small = {"pooling.size": 160, "pooling.channels": 24, "proposals.limit": 100, "svm.c": 0.01}
    small |= {"localiser.iterations": 24, "localiser.batch": 2, "localiser.rate": 0.003}
    return rcnn.Recipe.preset(
        "modern", {"features.backbone": backbone, "features.weights": random_weights(backbone), **small}
    )


@pytest.fixture(scope="module")
def dinov2():
    try:
        find_weights(rcnn.Recipe.preset("modern").features)
    except rcnn.RcnnError:
        pytest.skip("needs DINOv2's weights, which could not be downloaded")


def mosaics(make_blobs, count, seed):
    """Images of 3 x 3 blob images."""
    small, images, boxes = make_blobs(9 * count, seed), [], []
    for start in range(0, len(small), 9):
        parts = small.samples[start : start + 9]
        images.append(np.vstack([np.hstack([part.image() for part in parts[row : row + 3]]) for row in (0, 3, 6)]))
        boxes.append(np.vstack([part.boxes + [n % 3 * 128, n // 3 * 96] * 2 for n, part in enumerate(parts)]))
    return rcnn.Dataset.from_arrays(images, boxes, [[0, 1] * 9] * count, small.classes)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_learns_and_a_saved_model_finds_what_training_found(device, recipe, make_blobs, tmp_path):
    stages, test = Stages(make_blobs(12), recipe, Machine(device)), make_blobs(6, seed=1)
    stages.detector().save(tmp_path)
    loaded = rcnn.Detector.load(tmp_path, device=device)
    assert rcnn.evaluate(loaded, test)["voc07"]["mAP"] > 0.9
    assert rcnn.evaluate(rcnn.Detector.load(tmp_path, device="cpu"), test)["voc07"]["mAP"] > 0.9
    for sample, found in zip(test, stages.detect(stages.detector(), test), strict=True):
        direct = loaded.detect(sample.image(), min_score=0)
        np.testing.assert_allclose(direct.boxes, found.boxes, atol=1e-2)
        np.testing.assert_allclose(direct.scores, found.scores, atol=1e-4)
    for shape in [(1, 1), (8, 8), (20, 2000), (2000, 20)]:
        boxes = loaded.detect(np.zeros((*shape, 3), np.uint8), min_score=0).boxes
        assert ((boxes >= 0) & (boxes <= shape[::-1] * 2)).all()


def test_small_objects_are_found_in_tiles_and_counted_once(recipe, make_blobs):
    detector = rcnn.train(mosaics(make_blobs, 2, seed=0), recipe, device="cpu")
    metrics = rcnn.evaluate(detector, mosaics(make_blobs, 2, seed=1))
    assert detector.recipe.pooling.zoom == 1
    assert metrics["voc07"]["mAP"] > 0.85
    assert metrics["at_threshold"]["TP"] + metrics["at_threshold"]["FP"] == pytest.approx(36, abs=3)

    [whole] = mosaics(make_blobs, 1, seed=1)
    halved = rcnn.Dataset.from_arrays([whole.image()[::2, ::2]], [whole.boxes / 2], [whole.labels], detector.classes)
    assert rcnn.evaluate(detector, halved)["voc07"]["mAP"] > 0.8


def test_training_again_passes_only_the_new_images_through_the_backbone(recipe, make_blobs, tmp_path, monkeypatch):
    recipe = recipe.override({"localiser.iterations": 2})
    options = {"cache": tmp_path / "cache", "out": tmp_path / "run", "device": "cpu"}
    rcnn.train(make_blobs(5), recipe, **options)
    passed, forward = [], FrozenBackbone.forward
    monkeypatch.setattr(FrozenBackbone, "forward", lambda own, images: passed.extend(images) or forward(own, images))
    rcnn.train(make_blobs(8), recipe, **options)
    assert [image.size for image in passed] == [(128, 96)] * 3


def test_another_backbone_is_told_what_it_costs_and_can_be_pretrained_for(recipe, blob_folder, tmp_path, capsys):
    script, out = (
        runpy.run_path(str(Path(__file__).parents[2] / "scripts/pretrain_localiser.py")),
        tmp_path / "own.safetensors",
    )
    data, quick = rcnn.load_dataset(blob_folder).subset(range(3)), recipe.override({"localiser.iterations": 0})
    rcnn.train(data, quick, cache=tmp_path)
    assert "expect looser boxes" in capsys.readouterr().err

    script["pretrain"](data, recipe, out, iterations=1, sizes=[70, 84])
    detector = rcnn.train(data, quick.override({"localiser.weights": out}), cache=tmp_path)
    assert "expect looser boxes" not in capsys.readouterr().err
    assert np.array_equal(detector.weights["localiser.narrow.0.weight"], load_file(out)["localiser.narrow.0.weight"])


def test_the_result_does_not_depend_on_the_jobs(recipe, make_blobs, tmp_path):
    recipe = recipe.override({"localiser.iterations": 3})
    one, two = (rcnn.train(make_blobs(5), recipe, jobs=n, cache=tmp_path / str(n)).weights for n in (1, 2))
    assert all(np.array_equal(one[name], two[name]) for name in one)


def test_the_bundled_model_is_small_and_is_the_presets():
    assert sum(path.stat().st_size for path in BUNDLED.parent.glob("*/*")) < 12e6
    saved = rcnn.Recipe().override(json.loads((BUNDLED / "model.json").read_text())["recipe"]).flat()
    preset = rcnn.Recipe.preset("modern").flat()
    assert {key for key, value in preset.items() if value not in ("auto", saved[key])} <= {"localiser.rate"}


@pytest.mark.usefixtures("dinov2")
def test_the_bundled_model_finds_what_a_person_would():
    detector = rcnn.Detector.load()
    for image, expected in [
        (photographs.chelsea(), ["cat"]),
        (photographs.astronaut(), ["person"]),
        (photographs.grass(), []),
    ]:
        assert [detector.classes[label] for label in detector.detect(image).labels] == expected


@pytest.mark.usefixtures("dinov2")
def test_five_real_images_make_a_detector(shared):
    train, test = (rcnn.load_dataset(shared / "data/raccoon", split) for split in ("train", "test"))
    detector = rcnn.train(train.subset(range(5)), rcnn.Recipe.preset("modern", {"pooling.size": 266}))
    assert rcnn.evaluate(detector, test.subset(range(8)))["voc07"]["mAP"] > 0.6
