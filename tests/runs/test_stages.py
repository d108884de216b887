import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import classic_rcnn as rcnn
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.warped_features import WarpedFeatures
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.stages import Stages
from classic_rcnn.training.sgd import Sgd


@pytest.fixture(scope="module")
def tuned(quick):
    return quick | {"finetune.iterations": 6, "features.layer": "fc7"}


@pytest.fixture
def train(make_blobs, tiny, tmp_path, capsys):
    """Trains, and returns the detector with the stages that were computed."""

    def run(overrides=None, data=None, **options):
        capsys.readouterr()
        recipe = rcnn.Recipe.preset("paper", tiny | (overrides or {}))
        detector = rcnn.train(data or make_blobs(6), recipe, **{"cache": tmp_path, "device": "cpu"} | options)
        return detector, re.findall(r"(\w+): done", capsys.readouterr().err)

    return run


def same(first, second):
    a, b = first.weights, second.weights
    return a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a)


def test_it_learns(tiny_detector, make_blobs):
    metrics = rcnn.evaluate(tiny_detector, make_blobs(8, seed=1))
    assert metrics["voc07"]["mAP"] > 0.9
    assert min(metrics["at_threshold"]["precision"], metrics["at_threshold"]["recall"]) > 0.8


def test_only_what_a_setting_touches_is_computed_again(train, quick):
    first, computed = train(quick)
    assert computed == ["proposals", "features", "svms", "regression", "calibration"]
    second, computed = train(quick)
    assert computed == []
    assert same(first, second)
    assert train(quick | {"svm.negative_iou": 0.1})[1] == ["svms", "calibration"]
    assert train(quick | {"regression.min_iou": 0.5})[1] == ["regression", "calibration"]
    assert train(quick | {"nms.iou": 0.5})[1] == ["calibration"]
    assert train(quick | {"warp.context": 0})[1] == ["features", "svms", "regression", "calibration"]


def test_an_edited_label_passes_only_its_images_objects_through_the_network(train, make_blobs, monkeypatch):
    data = make_blobs(6)
    before, _ = train(data=data)
    data.samples[2] = replace(data[2], boxes=data[2].boxes + 1)
    passed, pool5 = [], WarpedFeatures.pool5
    monkeypatch.setattr(WarpedFeatures, "pool5", lambda *args: passed.extend(map(len, args[3])) or pool5(*args))
    after, _ = train(data=data)
    assert passed == [2]
    assert not same(before, after)


def test_changed_weights_are_noticed(train, tiny, tmp_path):
    from safetensors.torch import load_file, save_file

    weights, path = load_file(tiny["features.weights"]), tmp_path / "weights.safetensors"
    for _ in range(2):
        weights["features.0.bias"] += 0.1
        save_file(weights, path)
        assert "features" in train({"features.weights": path})[1]


def test_the_result_does_not_depend_on_the_jobs(train, tuned, tmp_path):
    assert same(*(train(tuned, jobs=jobs, cache=tmp_path / str(jobs))[0] for jobs in (1, 2)))


def test_interrupted_finetuning_goes_on_to_the_same_result(train, tuned, tmp_path, interrupt_second_step):
    unbroken, _ = train(tuned, cache=tmp_path / "unbroken")
    steps = interrupt_second_step()
    with pytest.raises(KeyboardInterrupt):
        train(tuned)
    assert same(train(tuned)[0], unbroken)
    assert steps == [0, 1, 1, 2, 3, 4, 5]


def test_heads_are_never_paired_with_another_finetuning_of_the_same_recipe(train, tuned, tmp_path, monkeypatch):
    first, _ = train(tuned)
    shutil.rmtree(tmp_path / "finetuning")
    assert train(tuned)[1] == ["finetuning"]
    shutil.rmtree(tmp_path / "finetuning")
    step = Sgd.step  # as on a GPU, whose sums are not repeatable
    monkeypatch.setattr(Sgd, "step", lambda sgd, loss, *batch: step(sgd, lambda *b: 1.5 * loss(*b), *batch))
    second, computed = train(tuned)
    assert computed == ["finetuning", "features", "svms", "regression", "calibration"]
    assert not np.array_equal(first.weights["regressors.weights"], second.weights["regressors.weights"])


def test_a_cache_too_small_for_anything_gives_the_same_result(train, quick, tmp_path, monkeypatch):
    roomy, _ = train(quick)
    monkeypatch.setenv("RCNN_CACHE_GB", "0.00001")
    assert same(train(quick, cache=tmp_path / "small")[0], roomy)


def test_evaluation_finds_what_detect_finds_and_never_sees_the_ground_truth(make_blobs, tiny, tmp_path):
    """The objects' own rows are in the cache, and would flatter the result. Only they have fractional corners."""
    data, recipe = make_blobs(4), rcnn.Recipe.preset("paper", tiny | {"refinement": "none"})
    data = replace(data, samples=[replace(sample, boxes=sample.boxes + 0.25) for sample in data])
    stages = Stages(data, recipe, Machine("cpu", cache=tmp_path))
    detector = stages.detector()
    for sample, found in zip(data, stages.detect(detector, data), strict=True):
        direct = detector.detect(sample.image(), min_score=0)
        assert np.array_equal(found.boxes, direct.boxes)
        assert np.array_equal(found.scores, direct.scores)
        assert (found.boxes % 1 == 0).all()


@pytest.mark.parametrize("classifier", ["svm", "softmax"])
def test_regression_reads_pool5_while_the_classifier_reads_fc7(classifier, train, make_blobs):
    """The paper's regressors read pool5, whichever layer is classified."""
    detector, computed = train(
        {"finetune.iterations": 1, "features.layer": "fc7", "classifier": classifier}, make_blobs(2)
    )
    assert detector.weights["classifier.weights"].shape == (2 + (classifier == "softmax"), 4096)
    assert detector.weights["regressors.weights"].shape == (8, 256)
    assert ("svms" in computed) == (classifier == "svm")


def test_one_image_and_a_class_with_no_boxes(train, make_blobs):
    data = make_blobs(1).with_classes(["unseen"])
    detector, _ = train(data=data)
    assert set(detector.detect(data[0].image(), min_score=0).labels) == {1, 2}


@pytest.mark.gpu
def test_a_whole_run_on_cuda_agrees_with_the_cpu(train, make_blobs, tmp_path, monkeypatch):
    """The card's crops differ by a grey level, and LinearSVC stops early, so two trainings' margins differ by 0.1."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    on_cpu, on_card = (train({"features.precision": "fp32"}, device=device)[0] for device in ("cpu", "cuda"))
    on_cpu.save(tmp_path / "model")
    moved_to_card, test = rcnn.Detector.load(tmp_path / "model", device="cuda"), make_blobs(8, seed=1)

    def margins_and_boxes(detector):
        """Of every proposal and class, before NMS."""
        found = detector.model([InputImage.of(sample.image()) for sample in test], suppress=False)
        found = found[(2 * found.origins + found.labels).argsort()]
        return found.margins.cpu().numpy(), found.boxes.cpu().numpy()

    expected_margins, expected_boxes = margins_and_boxes(on_cpu)
    for detector, margin_error, pixels in [(moved_to_card, 0.03, 0.1), (on_card, 0.2, 0.25)]:
        margins, boxes = margins_and_boxes(detector)
        np.testing.assert_allclose(margins, expected_margins, atol=margin_error)
        np.testing.assert_allclose(boxes, expected_boxes, atol=pixels)
