import os

import numpy as np
import pytest
import torch
import torchvision

from classic_rcnn import RcnnError, Recipe, load_image, selective_search, warp
from classic_rcnn.features.network import RegionNetwork, seeded
from classic_rcnn.features.warped import WarpedExtractor
from classic_rcnn.model.weights import read_weights
from classic_rcnn.ops import int8
from classic_rcnn.ops import precision as hardware
from classic_rcnn.recipe.settings import Features
from classic_rcnn.runs.tuning_stage import pretrained_network
from classic_rcnn.threads import torch_threads

CPU = torch.device("cpu")
needs_int8 = pytest.mark.skipif(not hardware.runs_well("int8", CPU), reason="int8 needs x86 with AVX2")


def features(network, image, boxes, precision, size, device=CPU):
    recipe = Recipe().override({"warp.size": size, "features.precision": precision})
    ranges = int8.calibrate(network.eval().backbone, [torch.from_numpy(warp(image, boxes, size=size))])
    extractor = WarpedExtractor(network.train(), ranges, recipe, device)
    pool5 = extractor.regions(extractor.encode(image, boxes), boxes, image.shape[1::-1]).pool5(np.arange(len(boxes)))
    return pool5, extractor.top(pool5)


def error(rows, expected):
    return np.linalg.norm(rows - expected) / np.linalg.norm(expected)


@pytest.fixture(scope="module")
def scene(make_blobs):
    image = make_blobs(1)[0].image()
    return image, selective_search(image, limit=12)


def test_features_are_torchvisions_after_the_relu_with_dropout_off(scene, tmp_path):
    """Trap 6, with the weights in a .pth file as torchvision publishes them."""
    with seeded(0):
        reference = torchvision.models.alexnet().eval()
    torch.save(reference.state_dict(), tmp_path / "alexnet.pth")
    network, new = pretrained_network(RegionNetwork, Recipe(), tmp_path / "alexnet.pth")
    pool5, fc7 = features(network, *scene, "fp32", 227)

    inputs = torch.from_numpy(warp(*scene)).permute(0, 3, 1, 2) / 255
    inputs = torchvision.transforms.functional.normalize(inputs, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    with torch.no_grad():
        expected = reference.features(inputs).flatten(1)
        assert error(pool5, expected.numpy()) < 0.01
        assert error(fc7, reference.classifier[:6](expected).numpy()) < 0.01
    assert new == []
    assert fc7.min() == 0


@pytest.mark.parametrize("backbone", ["alexnet", "resnet18", "mobilenetv3_small_100"])
@pytest.mark.parametrize(("precision", "bound"), [("bf16", 0.05), pytest.param("int8", 0.2, marks=needs_int8)])
def test_lower_precisions_stay_near_fp32(backbone, precision, bound, scene, random_weights):
    recipe = Recipe().override({"features.backbone": backbone, "warp.size": 67})
    network, _ = pretrained_network(RegionNetwork, recipe, random_weights(backbone))
    for rows, expected in zip(*(features(network, *scene, p, 67) for p in (precision, "fp32")), strict=True):
        assert 0 < error(rows, expected) < bound


@needs_int8
def test_int8_on_the_real_alexnet(shared):
    image = load_image(shared / "data/raccoon/images/raccoon-1.jpg")
    network, _ = pretrained_network(RegionNetwork, Recipe(), shared / "weights/alexnet-conv.safetensors")
    boxes = selective_search(image, limit=16)
    assert error(*(features(network, image, boxes, p, 227)[0] for p in ("int8", "fp32"))) < 0.08


@pytest.mark.parametrize("precision", ["fp32", "bf16", pytest.param("int8", marks=needs_int8)])
def test_features_do_not_depend_on_the_thread_count(precision, scene, random_weights):
    network, _ = pretrained_network(RegionNetwork, Recipe().override({"warp.size": 67}), random_weights("alexnet"))
    results = []
    for count in (1, 2):
        with torch_threads(count):
            results.append(features(network, *scene, precision, 67)[1])
    assert (results[0] == results[1]).all()


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "bound"), [("fp32", 0.02), ("fp16", 0.03), ("bf16", 0.05)])
def test_cuda_features_agree_with_the_cpus(precision, bound, scene, random_weights):
    network, _ = pretrained_network(RegionNetwork, Recipe(), random_weights("alexnet"))
    on_card = features(network, *scene, precision, 227, torch.device("cuda"))
    for rows, expected in zip(on_card, features(network, *scene, "fp32", 227), strict=True):
        assert error(rows, expected) < bound


@pytest.mark.parametrize(
    ("flags", "alexnet", "other"),
    [({"avx2": True}, "int8", "fp32"), ({"avx2": True, "avx512_bf16": True}, "int8", "bf16"), ({}, "fp32", "fp32")],
)
def test_auto_precision_follows_the_instructions(flags, alexnet, other, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert [hardware.resolve_precision("auto", Features(backbone=name), CPU) for name in ("alexnet", "resnet18")] == [
        alexnet,
        other,
    ]


def test_missing_layers_start_new_and_are_refused_without_finetuning(random_weights):
    weights, small = random_weights("alexnet"), Recipe().override({"warp.size": 67})
    assert pretrained_network(RegionNetwork, small, weights)[1] == ["dense.fc6", "dense.fc7"]
    with pytest.raises(RcnnError, match="no weights for fc6, fc7"):
        pretrained_network(RegionNetwork, small.override({"finetune.iterations": 0}), weights)
    with pytest.raises(RcnnError, match="holds no layer of resnet18"):
        pretrained_network(RegionNetwork, small.override({"features.backbone": "resnet18"}), weights)


def test_a_crop_too_small_for_the_network_is_named():
    with pytest.raises(RcnnError, match=r"warp\.size=40"):
        RegionNetwork("alexnet", 40)


def test_a_pickled_object_is_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"features.0.weight": MakesAFolder()}, tmp_path / "model.pth")
    with pytest.raises(RcnnError, match=r"model\.pth: not a file of weights"):
        read_weights(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()
