import numpy as np
import pytest
import torch

import classic_rcnn as rcnn
from classic_rcnn.model.convnet import AlexNet
from classic_rcnn.ops import compiling
from classic_rcnn.ops.card_alexnet import alexnet_pool5
from classic_rcnn.ops.precision import choose_device
from classic_rcnn.ops.seeding import seeded
from classic_rcnn.recipe.presets import SEARCH_AND_RIDGE
from classic_rcnn.training.end_to_end import JointTask
from classic_rcnn.training.sgd import Sgd
from classic_rcnn.training.state import Training
from classic_rcnn.training.train import train
from classic_rcnn.training.windows import WindowTask

CUDA, CPU = torch.device("cuda"), torch.device("cpu")
FP32 = {"features.precision": "fp32"}


@pytest.fixture(scope="module")
def recipes(tiny, tiny_successor, tiny_modern):
    short = tiny_successor | FP32 | {"finetune.iterations": 2, "nms.min_margin": "none"}
    return {
        "paper": rcnn.Recipe.preset("paper", tiny | FP32),
        "small": rcnn.Recipe.preset("small", tiny | {k: v for k, v in short.items() if k != "roi.size"}),
        "modern": rcnn.Recipe.preset("modern", tiny_modern | FP32),
        "ridge": rcnn.Recipe.preset("modern", SEARCH_AND_RIDGE | tiny_modern | FP32),
        "tiled": rcnn.Recipe.preset("modern", tiny_modern | FP32 | {"pooling.zoom": 1.0}),
        "fast-rcnn": rcnn.Recipe.preset("fast-rcnn", short),
        "faster-rcnn": rcnn.Recipe.preset("faster-rcnn", short | {"classifier": "svm", "roi.pooling": "align"}),
    }


def assert_alike(found, expected, count=3):
    """The card's warp differs from the host's by a grey level here and there."""
    assert found.labels[:count].tolist() == expected.labels[:count].tolist()
    assert found.scores[:count] == pytest.approx(expected.scores[:count], abs=0.01)
    assert found.boxes[:count] == pytest.approx(expected.boxes[:count], abs=0.3)


def test_the_simulation_refuses_and_counts_as_a_card_would(card):
    there = torch.ones(3, device="cuda")
    with pytest.raises(RuntimeError, match="same device"):
        there + torch.ones(3)
    with pytest.raises(TypeError, match="NumPy"):
        (2 * there).numpy()
    assert there[there > 0].cpu().sum() == 3
    assert card.waits == ["__getitem__", "download"]


@pytest.mark.parametrize("kind", ["paper", "small", "modern", "tiled", "fast-rcnn", "faster-rcnn"])
def test_a_model_from_a_card_finds_there_what_it_finds_on_a_cpu(kind, card, recipes, make_blobs, tmp_path):
    detector = rcnn.train(make_blobs(3), recipes[kind], out=tmp_path / "run", cache=tmp_path / "cache")
    assert detector.model.device.type == "cuda"
    assert not (tmp_path / "cache/features").exists() or len(list((tmp_path / "cache/features").iterdir())) == 1
    images = [sample.image() for sample in make_blobs(2, seed=1)]
    images.append(images[0][:80, :70])
    on_cpu = rcnn.Detector.load(tmp_path / "run", device="cpu")
    for image, found in zip(images, detector.detect_many(images, min_score=0), strict=True):
        assert_alike(found, on_cpu.detect(image, min_score=0), count=2)
    assert len(detector.detect(np.zeros((4, 4, 3), np.uint8), min_score=1)) == 0


def test_the_heads_learn_on_a_card_what_they_learn_on_a_cpu(card, recipes, make_blobs):
    there, here = (train(Training(make_blobs(5), recipes["ridge"], device)).weights for device in (CUDA, CPU))
    for name in ("classifier.weights", "regressors.weights"):
        assert np.linalg.norm(there[name] - here[name]) < 0.01 * np.linalg.norm(here[name])


@pytest.mark.parametrize(
    ("kind", "a_batch", "an_image"), [("paper", 5, 0), ("ridge", 4, 0), ("modern", 4, 1), ("faster-rcnn", 4, 2)]
)
def test_the_host_waits_only_a_few_times_for_a_batch(kind, a_batch, an_image, card, recipes, make_blobs):
    """Only learned proposals add waits for each image: one for their NMS, and one for the RPN's least size."""
    detector = train(Training(make_blobs(2), recipes[kind], CUDA))
    for count in (1, 8):
        card.waits.clear()
        assert all(map(len, detector.detect_many([sample.image() for sample in make_blobs(count)], min_score=0)))
        assert len(card.waits) == a_batch + an_image * count, card.waits


def descending(task_type, recipe, data):
    training = Training(data, recipe, CUDA)
    model, new = training.pretrained
    task = task_type(model, training)
    task.get_ready(new, CUDA)
    return task, Sgd(task, {}, training.recipe.finetune, "fp32", seed=0)


@pytest.mark.parametrize(
    ("kind", "task_type", "waits"),
    [("small", WindowTask, 0), ("fast-rcnn", JointTask, 0), ("faster-rcnn", JointTask, 4)],
)
def test_a_step_of_training_waits_only_for_the_rpn(kind, task_type, waits, card, recipes, make_blobs):
    task, sgd = descending(task_type, recipes[kind], make_blobs(3))
    card.waits.clear()
    for batch in task.batches(range(3)):
        sgd.step(task.loss, *batch)
    assert len(card.waits) == 3 * waits, card.waits
    assert np.isfinite(sgd.losses).tolist() == [True] * 3


def test_a_steps_images_of_two_shapes_go_through_the_backbone_together(card, recipes, make_blobs):
    wide = make_blobs(1)[0]
    images, boxes = [wide.image(), wide.image().transpose(1, 0, 2)], [wide.boxes, wide.boxes[:, [1, 0, 3, 2]]]
    data = rcnn.Dataset.from_arrays(images, boxes, [[0, 1]] * 2)
    task, sgd = descending(JointTask, recipes["faster-rcnn"].override({"roi.images": 4}), data)
    shapes = []
    task.network.backbone.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    sgd.step(task.loss, *next(iter(task.batches(range(1)))))
    assert shapes == [(4, 128, 128, 3)]


def test_batches_shrink_when_memory_runs_short(card, recipes, make_blobs):
    detector, images = train(Training(make_blobs(3), recipes["paper"], CUDA)), [s.image() for s in make_blobs(8)]
    roomy, batch = list(detector.detect_many(images, min_score=0)), detector.model.features.batch["cuda"]
    before, card.largest_tensor = batch.count, 600_000
    for found, expected in zip(detector.detect_many(images, min_score=0), roomy, strict=True):
        assert_alike(found, expected)
    assert batch.count < before
    card.largest_tensor = 100
    with pytest.raises(torch.OutOfMemoryError):
        detector.detect(images[0])


def test_a_step_in_pieces_has_the_gradient_of_the_whole(card):
    gradients = []
    for card.largest_tensor in (1e9, 700):
        with seeded(0):
            layer, rows = torch.nn.Linear(3, 50).to(CUDA), torch.randn(10, 3).to(CUDA)
        sgd = Sgd(layer, {}, rcnn.Recipe().finetune, "fp32", seed=0)
        sgd.step(lambda some, layer=layer: layer(some).square().mean(), rows)
        gradients.append(layer.weight.grad.cpu())
    torch.testing.assert_close(*gradients)


def test_images_that_do_not_fit_stay_on_the_host(card, recipes, make_blobs, monkeypatch):
    task, _ = descending(WindowTask, recipes["small"], make_blobs(3))
    held, targets = next(task.batches(range(1)))
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda: 1e-5)
    monkeypatch.setattr(task, "_upload_images", lambda *_: pytest.fail("they do not fit"))
    streamed, same_targets = next(task.batches(range(1)))
    assert streamed.is_cuda
    assert torch.equal(targets, same_targets)
    assert (held.int() - streamed).abs().max() <= 1


@pytest.mark.parametrize(
    ("capability", "built", "works"),
    [
        ((6, 1), ["sm_75", "sm_80", "sm_120", "compute_120"], False),
        ((6, 1), ["sm_60"], True),
        ((8, 9), ["sm_86", "sm_90a"], True),
        ((12, 0), ["sm_90"], False),
        ((12, 0), ["sm_90", "compute_90"], True),
        ((9, 4), ["gfx942"], True),
    ],
)
def test_a_card_without_kernels_is_named_and_not_chosen(capability, built, works, card, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)
    assert choose_device("auto") == (CUDA if works else CPU)
    assert ("no kernels for the Simulated card" in capsys.readouterr().err) != works
    if not works:
        with pytest.raises(rcnn.RcnnError, match="no kernels"):
            choose_device("cuda")


@pytest.mark.parametrize("side", [67, 68, 69, 70])
def test_alexnet_in_blocks_is_alexnet(side):
    with seeded(0):
        network, pixels = AlexNet(), torch.randint(256, (2, side, 99, 3), dtype=torch.uint8)
    in_blocks = alexnet_pool5(pixels, network.mean, network.deviation, *network.body.parameters())
    torch.testing.assert_close(in_blocks, network(pixels))


def test_only_a_long_job_is_compiled_and_a_failure_costs_nothing_but_speed(monkeypatch, capsys):
    attempts = []

    def broken(function, dynamic):
        return lambda *arguments: attempts.append(arguments) or 1 / 0

    monkeypatch.setattr(torch, "compile", broken)
    doubled, one = compiling.CompiledWhenLong(lambda x: 2 * x), torch.ones(1)
    with compiling.job_of(compiling.LONG_JOB - 1):
        assert (doubled(one), attempts) == (2, [])
    with compiling.job_of(compiling.LONG_JOB):
        assert (doubled(one), doubled(one), len(attempts)) == (2, 2, 1)
    assert capsys.readouterr().err.count("goes on without it") == 1
