from dataclasses import replace

import numpy as np
import pytest

import classic_rcnn as rcnn
from classic_rcnn.recipe.auto import derive
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.stages import CHECKPOINT, Stages

both = pytest.mark.parametrize("preset", ["fast-rcnn", "faster-rcnn"])
OVERFIT = {"finetune.iterations": 70, "roi.images": 1, "rpn.train_limit": 30, "rpn.batch": 32}
BOXES = {"fast-rcnn": 150, "faster-rcnn": 30}  # the head learns to judge only as many as it saw in training


def same(first, second):
    return np.array_equal(first.boxes, second.boxes) and np.array_equal(first.scores, second.scores)


@both
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_overfits_two_images_and_a_saved_model_finds_the_same(preset, device, make_blobs, tiny_successor, tmp_path):
    data = make_blobs(2)
    recipe = rcnn.Recipe.preset(preset, tiny_successor | OVERFIT | {"proposals.limit": BOXES[preset]})
    detector = rcnn.train(data, recipe, device=device)
    metrics = rcnn.evaluate(detector, data)
    assert metrics["voc07"]["mAP"] == 1
    assert metrics["coco"]["AP"] > 0.5
    detector.save(tmp_path)
    image = data[0].image()
    assert same(rcnn.Detector.load(tmp_path, device=device).detect(image, 0), detector.detect(image, 0))
    in_fp32 = rcnn.Detector.load(tmp_path, device="cpu", precision="fp32").detect(image).select(np.arange(2))
    assert np.sort(in_fp32.boxes, axis=0) == pytest.approx(np.sort(detector.detect(image).boxes[:2], axis=0), abs=4)
    for shape in [(1, 1), (8, 8), (20, 2000), (2000, 20)]:
        found = detector.detect(np.full((*shape, 3), 90, np.uint8), min_score=0)
        assert ((found.boxes >= 0) & (found.boxes <= shape[::-1] * 2)).all()


@both
def test_interrupted_training_goes_on_to_the_same_result(
    preset, make_blobs, tiny_successor, tmp_path, interrupt_second_step, capsys
):
    data, recipe = make_blobs(3), rcnn.Recipe.preset(preset, tiny_successor)
    unbroken = rcnn.train(data, recipe, device="cpu", cache=tmp_path / "unbroken")
    assert "starting new, at 2 times the rate: fc6, fc7" in capsys.readouterr().err
    steps = interrupt_second_step()
    with pytest.raises(KeyboardInterrupt):
        rcnn.train(data, recipe, device="cpu", cache=tmp_path)
    resumed = Stages(data, recipe, Machine("cpu", 1, tmp_path))
    cache, key = resumed.machine.cache, resumed.keys["finetuning"] + CHECKPOINT
    cache.write(key, (checkpoint := cache.read(key)) | {"seconds": checkpoint["seconds"] + 3600})
    assert same(resumed.detector().detect(data[0].image(), 0), unbroken.detect(data[0].image(), 0))
    assert steps == [0, 1, 1, 2, 3]
    assert resumed.seconds["finetuning"] > 3600  # the time before the checkpoint counts


def test_scores_are_calibrated_on_the_boxes_that_the_head_moved(make_blobs, tiny_successor):
    recipe = rcnn.Recipe.preset("fast-rcnn", tiny_successor | {"classifier": "svm"})
    runs = (Stages(make_blobs(2), recipe.override({"refinement": name}), Machine("cpu")) for name in ("head", "none"))
    assert len({run.keys["calibration"] for run in runs}) == 2


@pytest.mark.parametrize(
    ("preset", "changes", "stages"),
    [
        ("fast-rcnn", {"roi.pooling": "align", "refinement": "canny"}, "proposals finetuning"),
        ("faster-rcnn", {}, "finetuning"),
        (
            "faster-rcnn",
            {"classifier": "svm", "refinement": "ridge"},
            "finetuning features svms regression calibration",
        ),
    ],
)
def test_evaluation_finds_what_detect_finds(preset, changes, stages, make_blobs, tiny_successor):
    data = make_blobs(4)
    empty = {name: getattr(data[3], name)[:0] for name in ("boxes", "labels", "difficult", "crowd", "areas")}
    data.samples[3] = replace(data[3], **empty)
    run = Stages(data, rcnn.Recipe.preset(preset, tiny_successor | changes), Machine("cpu"))
    detector = run.detector()
    assert list(run.keys) == stages.split()
    for sample, found in zip(data, run.detect(detector, data), strict=True):
        assert len(found)
        assert same(found, detector.detect(sample.image(), min_score=0))


def test_the_rpns_number_of_boxes_in_detection_needs_no_new_training(make_blobs, tiny_successor):
    recipes = (rcnn.Recipe.preset("faster-rcnn", tiny_successor | {"proposals.limit": limit}) for limit in (5, 9))
    data, runs = make_blobs(2), []
    for recipe, limit in zip(recipes, (5, 9), strict=True):
        runs.append(run := Stages(data, recipe, Machine("cpu")))
        assert list(map(len, run.proposals_in(run.detector(), data))) == [limit] * 2
    assert runs[0].keys == runs[1].keys
    assert runs[0].model_key != runs[1].model_key


@pytest.mark.parametrize(("preset", "length", "fall"), [("fast-rcnn", 40_000, 30_000), ("faster-rcnn", 70_000, 50_000)])
def test_on_voc_with_a_card_the_settings_are_the_papers(preset, length, fall, shared):
    data = rcnn.load_dataset(shared / "data/voc07-mini", split="train")
    recipe = rcnn.Recipe.preset(preset)
    recipe = recipe.override(derive(data.subset(n % len(data) for n in range(5011)), recipe, on_card=True))
    assert (recipe.roi, recipe.rpn) == (
        rcnn.Recipe().override({"roi.background_iou": 0.1 * (preset == "fast-rcnn")}).roi,
        rcnn.Recipe().rpn,
    )
    assert (recipe.finetune.iterations, recipe.finetune.step, recipe.finetune.rate) == (length, fall, 0.001)


def test_sizes_follow_the_objects_and_the_device():
    def chosen(side, on_card):
        data = rcnn.Dataset.from_arrays([np.zeros((600, 800, 3), np.uint8)], [[[0, 0, side, side]]], [[0]])
        values = derive(data, rcnn.Recipe.preset("faster-rcnn"), on_card)
        return [values[key] for key in ("roi.size", "rpn.smallest_anchor", "rpn.largest_anchor")]

    assert chosen(300, on_card=True) == [600, 128, 512]
    assert chosen(300, on_card=False) == [320, 64, 256]
    assert chosen(25, on_card=False) == chosen(25, on_card=True) == [960, 32, 64]
