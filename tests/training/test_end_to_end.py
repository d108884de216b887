from math import log

import numpy as np
import pytest
import torch

from classic_rcnn import Recipe
from classic_rcnn.boxes import as_boxes, decode
from classic_rcnn.heads import Linear
from classic_rcnn.successors.network import RoiNetwork
from classic_rcnn.training.end_to_end import JointModel, detection_loss, offset_statistics, proposal_loss
from classic_rcnn.training.matching import BACKGROUND, IGNORED, Truth, anchor_labels, roi_labels
from classic_rcnn.training.rois import Scene, Targets, sample_anchors, sample_rois, scene_batches
from classic_rcnn.training.windows import Images

RECIPE = Recipe().override({"features.method": "roi", "features.backbone": "test_resnet"})


def truth(boxes, labels=None, crowds=()):
    labels = np.zeros(len(boxes), int) if labels is None else np.array(labels)
    return Truth(as_boxes(boxes), labels, as_boxes(crowds), np.zeros(len(crowds), int))


def scene(objects):
    return Scene(np.zeros((200, 200, 3), np.uint8), objects, as_boxes([]), np.random.default_rng(0))


def test_anchor_labels_worked_by_hand():
    cases = [
        ([0, 0, 100, 100], 0),  # IoU 1
        ([0, 0, 100, 70], 0),  # 0.7
        ([0, 0, 100, 69], IGNORED),
        ([0, 0, 100, 30], IGNORED),  # 0.3 is not under 0.3
        ([0, 0, 100, 29], BACKGROUND),
        ([-1, 0, 100, 100], IGNORED),  # crosses the border
        ([160, 150, 201, 190], IGNORED),  # crosses it too, so it is not the small object's best
        ([140, 140, 190, 190], 0),  # 0.16, but the small object's best
        ([150, 150, 200, 200], 0),  # tied with that, and touching the border
        ([120, 120, 190, 190], BACKGROUND),
        ([150, 0, 200, 50], IGNORED),  # in a crowd
    ]
    objects = truth([[0, 0, 100, 100], [160, 160, 180, 180], [0, 190, 5, 195]], crowds=[[140, 0, 200, 60]])
    labels = anchor_labels(as_boxes([box for box, _ in cases]), objects, (200, 200), 0.7, 0.3)
    assert labels.tolist() == [label for _, label in cases]


def test_background_lies_near_an_object_if_there_is_one():
    boxes = as_boxes([[0, 0, 100, height] for height in (50, 49, 10, 9)])
    assert roi_labels(boxes, truth([[0, 0, 100, 100]], [3]), 0.5, 0.1).tolist() == [3, BACKGROUND, BACKGROUND, IGNORED]
    assert roi_labels(boxes, truth([[0, 0, 100, 100]], [3]), 0.5, 0).tolist() == [3, *[BACKGROUND] * 3]
    assert roi_labels(boxes, truth([]), 0.5, 0.1).tolist() == [BACKGROUND] * 4


def test_the_detection_loss_worked_by_hand():
    logits = torch.tensor([[0.0, 0, log(2)], [log(3), 0, 0]])  # p = 1/2 for class 2, and 3/5 for the background
    offsets = torch.full((2, 2, 4), 99.0)  # only the true class of a foreground box counts
    offsets[0, 1] = torch.tensor([0.5, -2, 1, 0])
    loss = detection_loss(logits, offsets, torch.tensor([2, 0]), torch.tensor([[0.0, 0, 1, 0]]))
    assert loss.item() == pytest.approx((log(2) + log(5 / 3) + 0.125 + 1.5) / 2)


def test_the_rpns_loss_worked_by_hand():
    logits, offsets = torch.tensor([0.0, 99, log(3)]), torch.full((3, 4), 99.0)
    offsets[2] = torch.tensor([0.1, 1, 0, 0])
    targets = Targets(np.array([2, 0]), np.array([1, 0]), np.zeros((1, 4), np.float32))
    boxes = 0.5 * 9 * 0.1**2 + (1 - 0.5 / 9)  # the knee is at 1/9
    assert proposal_loss(logits, offsets, targets).item() == pytest.approx((log(4 / 3) + log(2) + boxes) / 2)


def test_an_image_gives_64_distinct_boxes_of_which_a_quarter_at_most_are_foreground():
    objects = truth([[0, 0, 100, 100]], [1])
    boxes = as_boxes([[0, 0, 100, height] for height in np.linspace(10, 100, 200)])
    drawn = sample_rois(boxes, scene(objects), RECIPE)
    assert (len(set(drawn.rows)), drawn.classes.tolist()) == (64, [2] * 16 + [0] * 48)
    assert decode(boxes[drawn.rows[:16]], drawn.offsets) == pytest.approx(objects.boxes.repeat(16, axis=0), abs=1e-4)
    assert sample_rois(boxes[:92], scene(objects), RECIPE).classes.tolist() == [2] * 3 + [0] * 61


def test_an_image_gives_256_anchors_of_which_half_at_most_are_positive():
    anchors = as_boxes([[0, 0, 100, 100], [100, 100, 200, 200]]).repeat(300, axis=0)
    assert np.bincount(sample_anchors(anchors, scene(truth([[0, 0, 100, 100]])), RECIPE).classes).tolist() == [128, 128]
    assert sample_anchors(anchors, scene(truth([])), RECIPE).classes.tolist() == [0] * 256


def test_each_pass_shows_every_image_and_its_mirror_with_the_boxes_in_place(make_blobs):
    data, recipe = make_blobs(3), RECIPE.override({"roi.size": 192})
    images = Images(lambda index: data[index].image(), np.array([[128, 96]] * 3))
    inputs = (images, [truth(sample.boxes) for sample in data], [sample.boxes for sample in data], recipe)
    scenes = [one for batch in scene_batches(range(3), *inputs) for one in batch]
    assert len({one.pixels.tobytes() for one in scenes}) == 6
    for one in scenes:
        rows, columns = np.nonzero((one.pixels[..., 0] > 200) & (one.pixels[..., 1] < 60))
        square = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert one.truth.boxes[0] == pytest.approx(square, abs=1)
        assert np.array_equal(one.proposals, one.truth.boxes)
    assert np.array_equal(next(scene_batches(range(2, 3), *inputs))[1].pixels, scenes[5].pixels)
    read_ahead = [one for batch in scene_batches(range(3), *inputs, workers=3) for one in batch]
    assert [one.pixels.tobytes() for one in read_ahead] == [one.pixels.tobytes() for one in scenes]


def test_offsets_are_standardised_by_class_and_folded_back():
    boxes = as_boxes([[shift, 0, 100 + shift, 100] for shift in (10, 30)] * 10)
    mean, deviation = offset_statistics([boxes], [truth([[0, 0, 100, 100]])], 2, 0.5)
    assert (mean[0, 0], deviation[0, 0]) == pytest.approx((-0.2, 0.1))
    assert (mean[1].tolist(), deviation[1]) == ([0] * 4, pytest.approx([0.1, 0.1, 0.2, 0.2]))
    model, fc7 = JointModel(RoiNetwork(RECIPE), mean, deviation, RECIPE), torch.ones(1, 1024)
    expected = model.offsets(fc7).detach().numpy() * deviation.ravel() + mean.ravel()
    assert Linear.from_arrays(model.heads(), "regressors")(fc7.numpy()) == pytest.approx(expected, abs=1e-6)
