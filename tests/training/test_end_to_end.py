from math import log
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from classic_rcnn import Recipe
from classic_rcnn.boxes import as_boxes, decode
from classic_rcnn.data.views import Truth
from classic_rcnn.model.heads import Linear
from classic_rcnn.training import end_to_end
from classic_rcnn.training.end_to_end import JointTask, detection_loss, offset_statistics, proposal_loss
from classic_rcnn.training.matching import BACKGROUND, IGNORED, anchor_labels, window_labels
from classic_rcnn.training.sampling import UNUSED, Targets, sample_boxes
from classic_rcnn.training.state import Training

CPU = torch.device("cpu")
arrays_and_tensors = pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy], ids=["arrays", "tensors"])


@pytest.fixture
def task_for(random_weights):
    """Makes a preset's task on a small network, ready to learn. Each image's objects serve as its proposals."""

    def make(data, preset="fast-rcnn"):
        features = {"backbone": "test_resnet", "weights": random_weights("test_resnet")}
        training = Training(data, Recipe.preset(preset, {"features": features, "roi.size": 96}), CPU)
        training.search = lambda image: image.objects
        model, new_layers = training.pretrained
        task = JointTask(model, training)
        task.get_ready(new_layers, CPU)
        return task

    return make


def truth(boxes, labels=None, crowds=(), kind=np.asarray):
    labels = np.zeros(len(boxes), int) if labels is None else np.array(labels)
    return Truth(*map(kind, (as_boxes(boxes), labels, as_boxes(crowds), np.zeros(len(crowds), int))))


def sampled(boxes, labels, objects, most_foreground, total):
    return sample_boxes(*map(torch.from_numpy, (boxes, labels, objects.boxes)), most_foreground, total)


@arrays_and_tensors
def test_anchor_labels_worked_by_hand(kind):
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
    objects = truth([[0, 0, 100, 100], [160, 160, 180, 180], [0, 190, 5, 195]], crowds=[[140, 0, 200, 60]], kind=kind)
    labels = anchor_labels(kind(as_boxes([box for box, _ in cases])), objects, (200, 200), 0.7, 0.3)
    assert labels.tolist() == [label for _, label in cases]


@arrays_and_tensors
def test_background_lies_near_an_object_if_there_is_one(kind):
    boxes = kind(as_boxes([[0, 0, 100, height] for height in (50, 49, 10, 9)]))
    objects = truth([[0, 0, 100, 100]], [3], kind=kind)
    assert window_labels(boxes, objects, 0.5, 0.1).tolist() == [3, BACKGROUND, BACKGROUND, IGNORED]
    assert window_labels(boxes, objects, 0.5, 0).tolist() == [3, *[BACKGROUND] * 3]
    assert window_labels(boxes, truth([], kind=kind), 0.5, 0.1).tolist() == [BACKGROUND] * 4


def test_the_detection_loss_worked_by_hand():
    # p = 1/2 for class 2, and 3/5 for the background. The last row only fills the sample up.
    logits = torch.tensor([[0.0, 0, log(2)], [log(3), 0, 0], [0, 99, 0]])
    offsets = torch.full((3, 2, 4), 99.0)  # only the true class of a foreground box counts
    offsets[0, 1] = torch.tensor([0.5, -2, 1, 0])
    wanted = torch.tensor([[0.0, 0, 1, 0], [0, 0, 0, 0], [0, 0, 0, 0]])
    loss = detection_loss(logits, offsets, Targets(torch.arange(3), torch.tensor([2, 0, UNUSED]), wanted))
    assert loss.item() == pytest.approx((log(2) + log(5 / 3) + 0.125 + 1.5) / 2)


def test_the_rpns_loss_worked_by_hand():
    logits, offsets = torch.tensor([0.0, 99, log(3)]), torch.full((3, 4), 99.0)
    offsets[2] = torch.tensor([0.1, 1, 0, 0])
    targets = Targets(torch.tensor([2, 0, 1]), torch.tensor([1, 0, UNUSED]), torch.zeros(3, 4))
    boxes = 0.5 * 9 * 0.1**2 + (1 - 0.5 / 9)  # the knee is at 1/9
    assert proposal_loss(logits, offsets, targets).item() == pytest.approx((log(4 / 3) + log(2) + boxes) / 2)


def test_an_image_gives_64_distinct_boxes_of_which_a_quarter_at_most_are_foreground():
    objects = truth([[0, 0, 100, 100]], [1])
    boxes = as_boxes([[0, 0, 100, height] for height in np.linspace(10, 100, 200)])
    labels = window_labels(boxes, objects, 0.5, 0.1)
    drawn = sampled(boxes, labels, objects, 16, 64)
    assert (len(drawn.rows.unique()), drawn.classes.tolist()) == (64, [2] * 16 + [0] * 48)
    moved = decode(boxes[drawn.rows[:16].numpy()], drawn.offsets[:16].numpy())
    assert moved == pytest.approx(objects.boxes.repeat(16, axis=0), abs=1e-4)
    assert sampled(boxes[:92], labels[:92], objects, 16, 64).classes.tolist() == [2] * 3 + [0] * 61


def test_an_image_gives_256_anchors_of_which_half_at_most_are_positive():
    anchors = as_boxes([[0, 0, 100, 100], [100, 100, 200, 200]]).repeat(300, axis=0)

    def classes(objects):
        return sampled(anchors, anchor_labels(anchors, objects, (200, 200), 0.7, 0.3), objects, 128, 256).classes

    assert classes(truth([[0, 0, 100, 100]])).bincount().tolist() == [128, 128]
    assert classes(truth([])).tolist() == [0] * 256


def test_an_ignored_box_only_fills_a_sample_up():
    drawn = sampled(as_boxes([[0, 0, 9, 9]] * 3), np.array([IGNORED, BACKGROUND, 0]), truth([[0, 0, 9, 9]]), 2, 3)
    assert (drawn.rows.tolist(), drawn.classes.tolist()) == ([2, 1, 0], [1, 0, UNUSED])


@pytest.mark.parametrize(
    ("preset", "samples"), [("fast-rcnn", [(16, 64)] * 2), ("faster-rcnn", [(128, 256)] * 2 + [(32, 128)] * 2)]
)
def test_a_step_samples_the_papers_numbers_and_leaves_batch_norms_alone(
    preset, samples, task_for, make_blobs, monkeypatch
):
    """Each sample is its most foreground and its total: any anchors of the two images, and then their boxes."""
    task, asked = task_for(make_blobs(2), preset), []
    monkeypatch.setattr(end_to_end, "sample_boxes", lambda *given: asked.append(given[3:]) or sample_boxes(*given))
    before = {name: value.clone() for name, value in task.network.backbone.named_buffers()}
    assert task.loss(*next(task.batches(range(1)))).isfinite()
    assert asked == samples
    assert not any(layer.training for layer in task.network.backbone.modules())
    assert all(torch.equal(value, before[name]) for name, value in task.network.backbone.named_buffers())


def test_each_pass_shows_every_image_and_its_mirror_with_the_boxes_in_place(task_for, make_blobs):
    task = task_for(make_blobs(3))
    scenes = [one for (batch,) in task.batches(range(3)) for one in batch]
    assert len({one.image.pixels.tobytes() for one in scenes}) == 6
    for image, objects in scenes:
        rows, columns = np.nonzero((image.pixels[..., 0] > 200) & (image.pixels[..., 1] < 60))
        assert objects.boxes[0].tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert np.array_equal(image.proposals, objects.boxes)
    assert np.array_equal(next(task.batches(range(2, 3)))[0][1].image.pixels, scenes[5].image.pixels)
    task.jobs, task._buffers["mean"] = 2, SimpleNamespace(is_cuda=True)  # images are read ahead only for a card
    read_ahead = [one for (batch,) in task.batches(range(3)) for one in batch]
    assert [one.image.pixels.tobytes() for one in read_ahead] == [one.image.pixels.tobytes() for one in scenes]


def test_offsets_are_standardised_by_class_and_folded_back(task_for, make_blobs):
    boxes = as_boxes([[shift, 0, 100 + shift, 100] for shift in (10, 30)] * 10)
    mean, deviation = offset_statistics([boxes], [truth([[0, 0, 100, 100]])], 2, 0.5)
    assert (mean[0, 0], deviation[0, 0]) == pytest.approx((-0.2, 0.1))
    assert (mean[1].tolist(), deviation[1]) == ([0] * 4, pytest.approx([0.1, 0.1, 0.2, 0.2]))
    task, fc7 = task_for(make_blobs(1)), torch.ones(1, 1024)
    task.mean, task.deviation = torch.from_numpy(mean), torch.from_numpy(deviation)
    expected = task.offsets(fc7).detach().numpy() * deviation.ravel() + mean.ravel()
    assert Linear.from_arrays(task.heads(), "regressors")(fc7).numpy() == pytest.approx(expected, abs=1e-6)
