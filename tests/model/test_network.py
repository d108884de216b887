import os

import numpy as np
import pytest
import torch
import torchvision

from classic_rcnn import RcnnError, Recipe, load_image, selective_search, warp
from classic_rcnn.model.build import build
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.weights import read_weights
from classic_rcnn.ops import precision as hardware
from classic_rcnn.ops.seeding import seeded
from classic_rcnn.threads import torch_threads
from classic_rcnn.training.state import Training

CPU = torch.device("cpu")
needs_int8 = pytest.mark.skipif(not hardware.runs_well("int8", CPU), reason="int8 needs x86 with AVX2")


def pretrained(weights, size, precision="fp32", backbone="alexnet", layer="fc7"):
    """The paper's model with these weights, and the layers that start new."""
    features = {"weights": weights, "precision": precision, "backbone": backbone, "layer": layer}
    with seeded(0):
        model = build(Recipe().override({"features": features, "warp.size": size}), 2)
        return model, model.network.load_pretrained()


def features(model, image, boxes, device=CPU):
    """pool5, and the layer that the classifier reads. The model starts in training mode, as fine-tuning leaves it."""
    images = [InputImage.of(image)]
    if model.network.settings.precision == "int8":
        model.features.calibrate_int8(images, [boxes])
    rows = model.train().accelerate(device).features(images, [], [torch.from_numpy(boxes).to(device)])
    return rows.for_refiner.cpu().numpy(), rows.for_classifier.cpu().numpy()


def error(rows, expected):
    return np.linalg.norm(rows - expected) / np.linalg.norm(expected)


@pytest.fixture(scope="module")
def scene(make_blobs):
    image = make_blobs(1)[0].image()
    return image, selective_search(image, limit=12)


def test_features_are_torchvisions_after_the_relu_with_dropout_off(scene, tmp_path):
    """Features from before the ReLU, or with dropout on, would still train. The .pth file is as torchvision's."""
    with seeded(0):
        reference = torchvision.models.alexnet().eval()
    torch.save(reference.state_dict(), tmp_path / "alexnet.pth")
    model, new = pretrained(tmp_path / "alexnet.pth", 227)
    pool5, fc7 = features(model, *scene)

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
    models = (pretrained(random_weights(backbone), 67, one, backbone)[0] for one in (precision, "fp32"))
    for rows, expected in zip(*(features(model, *scene) for model in models), strict=True):
        assert 0 < error(rows, expected) < bound


@needs_int8
def test_int8_on_the_real_alexnet(shared):
    image = load_image(shared / "data/raccoon/images/raccoon-1.jpg")
    weights, boxes = shared / "weights/alexnet-conv.safetensors", selective_search(image, limit=16)
    models = (pretrained(weights, 227, precision, layer="pool5")[0] for precision in ("int8", "fp32"))
    assert error(*(features(model, image, boxes)[0] for model in models)) < 0.08


@pytest.mark.parametrize("precision", ["fp32", "bf16", pytest.param("int8", marks=needs_int8)])
def test_features_do_not_depend_on_the_thread_count(precision, scene, random_weights):
    results = []
    for count in (1, 2):
        with torch_threads(count):
            results.append(features(pretrained(random_weights("alexnet"), 67, precision)[0], *scene)[1])
    assert (results[0] == results[1]).all()


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "bound"), [("fp32", 0.02), ("fp16", 0.03), ("bf16", 0.05)])
def test_cuda_features_agree_with_the_cpus(precision, bound, scene, random_weights):
    weights = random_weights("alexnet")
    on_card = features(pretrained(weights, 227, precision)[0], *scene, torch.device("cuda"))
    for rows, expected in zip(on_card, features(pretrained(weights, 227)[0], *scene), strict=True):
        assert error(rows, expected) < bound


def test_missing_layers_start_new_and_are_refused_without_finetuning(make_blobs, random_weights):
    small = Recipe().override({"warp.size": 67, "features.weights": random_weights("alexnet")})

    def new_layers(changes):
        return Training(make_blobs(1), small.override(changes), CPU).pretrained[1]

    assert new_layers({}) == ["dense.fc6", "dense.fc7"]
    with pytest.raises(RcnnError, match="no weights for fc6, fc7"):
        new_layers({"finetune.iterations": 0})
    with pytest.raises(RcnnError, match="holds no layer of resnet18"):
        new_layers({"features.backbone": "resnet18"})


def test_a_crop_too_small_for_the_network_is_named(random_weights):
    with pytest.raises(RcnnError, match=r"warp\.size=40"):
        pretrained(random_weights("alexnet"), 40)


def test_a_pickled_object_is_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"features.0.weight": MakesAFolder()}, tmp_path / "model.pth")
    with pytest.raises(RcnnError, match=r"model\.pth: not a file of weights"):
        read_weights(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()
