import re

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC
from torch import nn

import classic_rcnn as rcnn
from classic_rcnn.ops.seeding import seeded
from classic_rcnn.recipe.presets import SEARCH_AND_RIDGE

SMALL = {"pooling.size": 96, "pooling.grid": 2, "pooling.zoom": 0, "warp.size": 32, "warp.context": 2, "roi.size": 96}
SMALL |= {"proposals.engine": "native", "proposals.limit": 40, "svm.passes": 1, "svm.c": 0.05}
SMALL |= {"localiser.iterations": 2, "localiser.batch": 1}
TUNED = {"finetune.iterations": 3, "finetune.foreground": 4, "finetune.background": 8}


def colours(seed=0):
    with seeded(seed):
        return nn.Sequential(nn.AvgPool2d(8), nn.Conv2d(3, 12, 1), nn.BatchNorm2d(12), nn.ReLU())


def windows(image, side=34):
    return [(x, y, x + side, y + side) for y in range(0, 64, 16) for x in range(0, 96, 16)]


@pytest.fixture
def train(make_blobs, tmp_path, capsys):
    """Trains, and returns the detector with the stages that were computed."""

    def run(preset="modern", changes=None, **parts):
        recipe = rcnn.Recipe.preset(preset).override(SMALL | (changes or {}))
        capsys.readouterr()
        options = {"backbone": colours(), "cache": tmp_path / "cache", "device": "cpu"} | parts
        detector = rcnn.train(make_blobs(5), recipe, **options)
        return detector, re.findall(r"(\w+): done", capsys.readouterr().err)

    return run


@pytest.fixture(scope="module")
def image(make_blobs):
    return make_blobs(1, seed=3)[0].image()


def same(first, second):
    return np.array_equal(first.boxes, second.boxes) and np.array_equal(first.scores, second.scores)


@pytest.mark.parametrize("preset", ["modern", "small", "fast-rcnn", "faster-rcnn"])
def test_every_preset_takes_all_three_and_a_saved_model_finds_the_same(preset, train, image, tmp_path):
    backbone, changes = colours(), {"refinement": "none"} | ({} if preset == "modern" else TUNED)
    detector, _ = train(preset, changes, backbone=backbone, proposer=windows, classifier=LogisticRegression())
    found = detector.detect(image, min_score=0)
    assert len(found)
    assert {tuple(box) for box in found.boxes.tolist()} <= set(windows(image))
    assert all(map(torch.equal, backbone.state_dict().values(), colours().state_dict().values()))

    detector.save(tmp_path / "model")
    assert same(rcnn.Detector.load(tmp_path / "model", proposer=windows, backbone=colours(1)).detect(image, 0), found)
    for given, missing in [({"proposer": windows}, "backbone="), ({"backbone": backbone}, "proposer=")]:
        with pytest.raises(rcnn.RcnnError, match=missing):
            rcnn.Detector.load(tmp_path / "model", **given)
    with pytest.raises(rcnn.RcnnError, match="holds no weights of shape"):
        rcnn.Detector.load(tmp_path / "model", proposer=windows, backbone=nn.Conv2d(3, 5, 8, 8))


def test_an_rpn_works_on_a_backbone_of_any_stride(train, image):
    detector, _ = train("faster-rcnn", TUNED | {"proposals.engine": "rpn"})
    assert detector.model.proposer.stride == 8
    assert len(detector.detect(image, min_score=0))


def test_a_changed_proposer_meets_no_stale_cache_and_an_unchanged_one_is_not_trained_again(train, image, tmp_path):
    size = {"side": 34}

    def proposer(image):
        return windows(image, size["side"])

    first, _ = train(proposer=proposer, out=tmp_path / "run")
    assert train(proposer=proposer)[1] == []
    size["side"] = 30
    with pytest.raises(rcnn.RcnnError, match=r"another proposer.*overwrite=True"):
        train(proposer=proposer, out=tmp_path / "run")
    second, computed = train(proposer=proposer, out=tmp_path / "run", overwrite=True)
    assert {"svms", "calibration"} <= set(computed)
    assert same(second.detect(image, 0), train(proposer=proposer, cache=tmp_path / "new")[0].detect(image, 0))
    assert not np.array_equal(first.weights["classifier.weights"], second.weights["classifier.weights"])


@pytest.mark.parametrize(
    ("preset", "changes"), [("modern", {}), ("small", {"finetune.iterations": 0, "features.layer": "pool5"})]
)
def test_a_changed_backbone_meets_no_stale_cache(preset, changes, train, image, tmp_path):
    train(preset, changes)
    assert train(preset, changes)[1] == []
    other_code = colours()
    other_code[3] = nn.Tanh()
    for number, backbone in enumerate([colours(seed=1), other_code]):
        warm, cold = (
            train(preset, changes, backbone=backbone, **cache)[0] for cache in ({}, {"cache": tmp_path / str(number)})
        )
        assert same(warm.detect(image, 0), cold.detect(image, 0))


def test_a_changed_classifier_meets_no_stale_cache(train):
    weak, strong = (train(classifier=LogisticRegression(C=c))[0].weights["classifier.weights"] for c in (1e-4, 1))
    assert np.linalg.norm(strong) > 3 * np.linalg.norm(weak)


def test_another_part_does_not_replace_a_finished_model(train, tmp_path):
    for _ in range(2):
        train(classifier=LogisticRegression(), out=tmp_path / "run")
    for part, other in [("classifier", LogisticRegression(C=9)), ("backbone", colours(seed=1))]:
        with pytest.raises(rcnn.RcnnError, match=f"another {part}"):
            train(**{"classifier": LogisticRegression(), part: other}, out=tmp_path / "run")


def test_a_classifier_that_is_not_linear_detects_but_is_not_saved(train, make_blobs, tmp_path):
    detector, _ = train(changes=SEARCH_AND_RIDGE | SMALL, classifier=SVC(C=10), out=tmp_path / "run")
    assert rcnn.evaluate(detector, make_blobs(3, seed=1))["voc07"]["mAP"] > 0.9
    with pytest.raises(rcnn.RcnnError, match=r"not linear.*pickling"):
        detector.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()


class Flat(nn.Module):
    def forward(self, images):
        return images.mean(dim=(2, 3))


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"proposer": lambda image: np.zeros((3, 5))}, r"proposer.*\(N, 4\).*\(3, 5\)"),
        ({"proposer": lambda image: None}, r"proposer.*\(N, 4\).*None"),
        ({"proposer": lambda image: [[9, 0, 1, 5]]}, "proposer.*x1 <= x2"),
        ({"proposer": "search"}, "proposer must be a function"),
        ({"backbone": Flat()}, r"backbone.*\(N, C, h, w\).*\(1, 3\)"),
        ({"backbone": nn.AdaptiveAvgPool2d(1)}, "grow with the image"),
        ({"backbone": "resnet18"}, "backbone must be a torch.nn.Module"),
        ({"classifier": GaussianNB()}, "decision_function"),
        ({"classifier": LogisticRegression}, r"such as LogisticRegression\(\)"),
    ],
)
def test_a_wrong_part_is_told_what_was_expected(part, message, train):
    with pytest.raises(rcnn.RcnnError, match=message):
        train(**part)


def test_features_are_what_the_classifier_reads_and_given_boxes_are_all_scored(tiny_detector, image):
    boxes = rcnn.selective_search(image, limit=2 * tiny_detector.recipe.proposals.limit)
    weights, unmoved = tiny_detector.weights, tiny_detector.with_settings(nms_iou=1)
    margins = tiny_detector.features(image, boxes) @ weights["classifier.weights"].T + weights["classifier.bias"]
    expected = 1 / (1 + np.exp(-(margins * weights["calibration"][:, 0] + weights["calibration"][:, 1])))
    found = unmoved.detect(image, min_score=0, proposals=boxes)
    assert len(boxes) > tiny_detector.recipe.proposals.limit
    assert found.scores == pytest.approx(np.sort(expected.ravel())[::-1], abs=1e-4)
    assert tiny_detector.features(image, []).shape == (0, 256)
    assert len(tiny_detector.detect(image, min_score=0, proposals=[])) == 0


def test_a_tiled_model_reads_given_boxes_in_the_view_that_answers_for_them(train, image):
    detector, _ = train(changes={"pooling.zoom": 1.0, "pooling.overlap": 0.5, "pooling.image_side": 0})
    small, large = [70, 20, 100, 50], [0, 0, 128, 96]
    in_tile, whole = detector.features(image, [small, large])
    assert in_tile == pytest.approx(detector.features(image[:, 32:], [[38, 20, 68, 50]])[0], abs=1e-5)
    assert not np.allclose(whole, 0)
    assert rcnn.box_iou(detector.detect(image, 0, proposals=[small]).boxes, [small]).min() > 0.2
