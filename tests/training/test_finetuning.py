import numpy as np
import pytest
import torch

from classic_rcnn import RcnnError, Recipe, warp
from classic_rcnn.ops.seeding import seeded
from classic_rcnn.recipe.settings import Finetune
from classic_rcnn.training.sgd import Sgd
from classic_rcnn.training.state import Training
from classic_rcnn.training.windows import WindowTask

CPU = torch.device("cpu")
WARP = {"size": 67, "context": 5, "fill": "box-mean"}
ROWS = torch.ones(4, 3)


@pytest.fixture(scope="module")
def task_on(make_blobs, random_weights):
    """Makes the paper's task on a device, ready to learn."""
    settings = {"warp": WARP, "proposals.engine": "native", "features.weights": random_weights("alexnet")}

    def make(device):
        training = Training(make_blobs(20), Recipe().override(settings), device, jobs=2)
        model, new_layers = training.pretrained
        task = WindowTask(model, training)
        task.get_ready(new_layers, device)
        return task

    return make


@pytest.fixture(scope="module")
def task(task_on):
    return task_on(CPU)


def line(settings, precision="fp32"):
    """A loop on a small network, with its loss."""
    with seeded(0):
        model = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    return Sgd(model, {"2": 10}, settings, precision, seed=0), lambda rows: model(rows).float().sub(1).square().mean()


def test_a_batch_is_32_and_96_windows_from_many_images(task):
    """Windows that were drawn evenly would be nearly all background, and those of one image too much alike."""
    windows, flips = task.draw(0)
    assert ((task.labels[windows] >= 0).sum(), len(windows)) == (32, 128)
    assert len(set(task.owners[windows])) >= 18
    assert 40 < flips.sum() < 88
    assert (task.draw(1)[0] != windows).any()


def test_the_new_layer_learns_ten_times_as_fast_and_biases_twice():
    """One rate for all would leave the new layer untrained. The rate also falls tenfold at each step's end."""
    sgd, loss = line(Finetune(step=2))
    names = {parameter: name for name, parameter in sgd.model.named_parameters()}
    for drop in (1, 1, 0.1):
        sgd.step(loss, ROWS)
        groups = {names[p]: group for group in sgd.optimiser.param_groups for p in group["params"]}
        rates = {name: group["lr"] / drop for name, group in groups.items()}
        assert rates == pytest.approx({"0.weight": 0.001, "0.bias": 0.002, "2.weight": 0.01, "2.bias": 0.02})
    assert {name for name, group in groups.items() if group["weight_decay"] == 0.0005} == {"0.weight", "2.weight"}


def test_a_restored_loop_goes_on_exactly():
    whole, loss = line(Finetune())
    for _ in range(3):
        whole.step(loss, ROWS)
    resumed, resumed_loss = line(Finetune())
    resumed.restore(whole.checkpoint())
    for _ in range(3):
        whole.step(loss, ROWS)
        resumed.step(resumed_loss, ROWS)
    assert resumed.losses == whole.losses


def test_a_first_fp16_step_that_overflows_leaves_no_trace():
    sgd, loss = line(Finetune(), "fp16")
    sgd.step(lambda rows: 1e4 * loss(rows), ROWS)
    assert sgd.checkpoint()["loss_scale"] == 2**15
    assert all((array == 0).all() for name, array in sgd.checkpoint().items() if name.startswith("momentum"))


def test_a_loss_that_is_not_finite_stops_before_it_spoils_the_weights():
    sgd, loss = line(Finetune())
    with pytest.raises(RcnnError, match=r"nan at iteration 1.*finetune\.rate"):
        sgd.step(lambda rows: loss(rows) * np.nan, ROWS)
    assert loss(ROWS).isfinite()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_training_sees_the_crops_that_detection_would_or_their_mirror_images(device, task, task_on):
    """A network that is fine-tuned on one kind of crop and used on another loses accuracy without any error."""
    task = task if device == "cpu" else task_on(torch.device(device))
    crops, targets = next(task.batches(range(5, 6)))
    windows, flips = task.draw(5)
    assert targets.tolist() == (task.labels[windows] + 1).tolist()
    for crop, window, flip in zip(crops.cpu().numpy(), windows, flips, strict=True):
        [expected] = warp(task.views[task.owners[window]].image(), task.boxes[[window]], **WARP)
        difference = np.abs(crop.astype(int) - (expected[:, ::-1] if flip else expected))
        assert difference.max() <= (device == "cuda")


def test_the_feed_for_cards_gives_the_hosts_crops(task):
    held, colours = task._upload_images(np.array([view.view.size for view in task.views]), CPU)
    windows, _ = task.draw(0)
    crops = held.warp(
        task.features.plan(held, task.owners[windows], task.boxes[windows], colours[windows]), WARP["size"]
    )
    assert np.abs(crops.int().numpy() - task._warp_on_host(windows)).max() <= 1


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_finetuning_on_cuda_follows_the_cpu(precision, task_on):
    losses = []
    for device, arithmetic in [(CPU, "fp32"), (torch.device("cuda"), precision)]:
        task = task_on(device)
        sgd = Sgd(task, {"softmax": 10}, Finetune(rate=1e-4), arithmetic, seed=0)
        for batch in task.batches(range(20)):
            sgd.step(task.loss, *batch)
        losses.append(np.array(sgd.losses))
    assert losses[1][-5:].mean() < losses[1][0]
    assert losses[1].mean() == pytest.approx(losses[0].mean(), rel=0.25)  # the two devices' dropout differs
