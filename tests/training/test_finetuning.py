import numpy as np
import pytest
import torch

from classic_rcnn import RcnnError, Recipe, selective_search
from classic_rcnn.features.network import RegionNetwork, seeded
from classic_rcnn.features.warped import warp_for
from classic_rcnn.recipe.settings import Finetune
from classic_rcnn.runs.patches import patches_of
from classic_rcnn.runs.tuning_stage import pretrained_network
from classic_rcnn.training.finetuning import WindowClassifier
from classic_rcnn.training.sgd import Sgd
from classic_rcnn.training.windows import Images, WindowSampler

CPU = torch.device("cpu")
RECIPE = Recipe().override({"warp.size": 67, "warp.context": 5, "warp.fill": "box-mean"})


@pytest.fixture(scope="module")
def feed(make_blobs):
    patches = patches_of(make_blobs(20), RECIPE)
    sampler = WindowSampler([selective_search(p.image()) for p in patches], [p.truth for p in patches], RECIPE)
    return sampler, Images(lambda index: patches[index].image(), np.array([p.view.size for p in patches]))


@pytest.fixture
def network(random_weights):
    return pretrained_network(RegionNetwork, RECIPE, random_weights("alexnet"))[0]


def line(settings, precision="fp32"):
    with seeded(0):
        model = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    return Sgd(
        model, {"2": 10}, settings, precision, seed=0
    ), lambda: model(torch.ones(4, 3)).float().sub(1).square().mean()


def test_a_batch_is_32_and_96_windows_from_many_images(feed):
    """Trap 7."""
    sampler, _ = feed
    windows, flips = sampler.draw(0)
    assert ((sampler.labels[windows] >= 0).sum(), len(windows)) == (32, 128)
    assert len(set(sampler.images[windows])) >= 18
    assert 40 < flips.sum() < 88
    assert (sampler.draw(1)[0] != windows).any()


def test_the_new_layer_learns_ten_times_as_fast_and_biases_twice():
    """Trap 7, and the schedule."""
    sgd, loss = line(Finetune(step=2))
    names = {parameter: name for name, parameter in sgd.model.named_parameters()}
    for drop in (1, 1, 0.1):
        sgd.step(loss)
        groups = {names[p]: group for group in sgd.optimiser.param_groups for p in group["params"]}
        rates = {name: group["lr"] / drop for name, group in groups.items()}
        assert rates == pytest.approx({"0.weight": 0.001, "0.bias": 0.002, "2.weight": 0.01, "2.bias": 0.02})
    assert {name for name, group in groups.items() if group["weight_decay"] == 0.0005} == {"0.weight", "2.weight"}


def test_a_restored_loop_goes_on_exactly():
    whole, loss = line(Finetune())
    for _ in range(3):
        whole.step(loss)
    resumed, resumed_loss = line(Finetune())
    resumed.restore(whole.checkpoint())
    for _ in range(3):
        whole.step(loss)
        resumed.step(resumed_loss)
    assert resumed.losses == whole.losses


def test_a_first_fp16_step_that_overflows_leaves_no_trace():
    sgd, loss = line(Finetune(), "fp16")
    sgd.step(lambda: 1e4 * loss())
    assert sgd.checkpoint()["loss_scale"] == 2**15
    assert all((array == 0).all() for name, array in sgd.checkpoint().items() if name.startswith("momentum"))


def test_a_loss_that_is_not_finite_stops_before_it_spoils_the_weights():
    sgd, loss = line(Finetune())
    with pytest.raises(RcnnError, match=r"nan at iteration 1.*finetune\.rate"):
        sgd.step(lambda: loss() * np.nan)
    assert loss().isfinite()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_training_sees_the_crops_that_detection_would_or_their_mirror_images(device, feed, network):
    """Trap 3."""
    (sampler, images), device = feed, torch.device(device)
    crops, targets = next(sampler.batches(range(5, 6), images, network, device, workers=2))
    windows, flips = sampler.draw(5)
    assert targets.tolist() == (sampler.labels[windows] + 1).tolist()
    for crop, window, flip in zip(crops.cpu().numpy(), windows, flips, strict=True):
        expected = warp_for(network, images.read(sampler.images[window]), sampler.boxes[[window]], RECIPE.warp)[0]
        difference = np.abs(crop.astype(int) - (expected[:, ::-1] if flip else expected))
        assert difference.max() <= (device.type == "cuda")


def test_the_feed_for_cards_gives_the_hosts_crops(feed, network):
    sampler, images = feed
    on_host = sampler.warp_on_host(range(2), images, network, 1)
    for crops, expected in zip(sampler.warp_on_device(range(2), images, network, CPU, 2), on_host, strict=True):
        assert (crops.int() - expected).abs().max() <= 1


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_finetuning_on_cuda_follows_the_cpu(precision, feed, random_weights):
    sampler, images = feed
    losses = []
    for device, arithmetic in [(CPU, "fp32"), (torch.device("cuda"), precision)]:
        with seeded(0):
            model = WindowClassifier(pretrained_network(RegionNetwork, RECIPE, random_weights("alexnet"))[0], 2).to(
                device
            )
        sgd = Sgd(model, {"softmax": 10}, Finetune(rate=1e-4), arithmetic, seed=0)
        for batch in sampler.batches(range(20), images, model.network, device, workers=2):
            sgd.step(model.loss, *batch)
        losses.append(np.array(sgd.losses))
    assert losses[1][-5:].mean() < losses[1][0]
    assert losses[1].mean() == pytest.approx(losses[0].mean(), rel=0.25)  # the two devices' dropout differs
