import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import classic_rcnn as rcnn
from classic_rcnn.data.export import export_labels

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and weights beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the public data in ../shared")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("RCNN_CACHE", str(tmp_path_factory.mktemp("default-cache")))
        yield


@pytest.fixture(scope="session")
def make_blobs():
    """Makes data that even a random network can learn: a red square and a blue disc on a patchwork of greys."""

    def make(count, seed=0):
        rng, images, boxes = np.random.default_rng(seed), [], []
        for _ in range(count):
            greys = rng.integers(70, 190, (4, 5, 1), np.uint8).repeat(3, axis=2)
            image = Image.fromarray(greys).resize((128, 96), Image.Resampling.NEAREST)
            corners = rng.integers([2, 2], [24, 54], (2, 2)) + np.array([[0, 0], [64, 0]])
            pair = np.hstack([corners, corners + rng.integers(28, 40, (2, 1))])
            ImageDraw.Draw(image).rectangle((pair[0] - [0, 0, 1, 1]).tolist(), fill=(220, 30, 30))
            ImageDraw.Draw(image).ellipse((pair[1] - [0, 0, 1, 1]).tolist(), fill=(30, 60, 230))
            images.append(np.array(image))
            boxes.append(pair)
        return rcnn.Dataset.from_arrays(images, boxes, [[0, 1]] * count, ["square", "disc"])

    return make


@pytest.fixture(scope="session")
def blob_folder(make_blobs, tmp_path_factory):
    return export_labels(make_blobs(14), "voc", tmp_path_factory.mktemp("blobs"))


@pytest.fixture(scope="session")
def random_weights(tmp_path_factory):
    """Writes a weights file for a backbone, with no dense layers, so that tests need no download."""
    import torch
    from safetensors.torch import save_file

    from classic_rcnn.model.convnet import published_convnet
    from classic_rcnn.ops.seeding import seeded

    folder = tmp_path_factory.mktemp("weights")

    def write(name):
        path = folder / f"{name}.safetensors"
        if not path.exists():
            with seeded(0):
                body = (backbone := published_convnet(name)).body
                for norm in body.modules() if name == "test_resnet" else ():
                    norm.momentum = 1  # so that one batch sets the statistics, and the map has a useful scale
                if name == "test_resnet":
                    backbone(torch.randint(256, (2, 4, 4, 3)).repeat_interleave(24, 1).repeat_interleave(24, 2))
                for layer in body.modules() if name == "alexnet" else ():
                    if isinstance(layer, torch.nn.Conv2d):
                        torch.nn.init.kaiming_normal_(layer.weight)
            save_file(body.state_dict(), path)
        return path

    return write


@pytest.fixture(scope="session")
def tiny(random_weights):
    """Settings under which the paper's method trains on blobs in a second or two."""
    return {
        "proposals.engine": "native",
        "proposals.limit": 40,
        "warp.size": 67,
        "warp.context": 5,
        "features.weights": str(random_weights("alexnet")),
        "features.layer": "pool5",
        "finetune.iterations": 0,
        "finetune.foreground": 4,
        "finetune.background": 12,
        "svm.c": 0.1,
    }


@pytest.fixture(scope="session")
def quick(tiny, random_weights):
    """The same on a far smaller network, for tests that train often and need neither AlexNet nor int8."""
    network = {"features.backbone": "test_resnet", "features.weights": str(random_weights("test_resnet"))}
    return tiny | network | {"warp.size": 48, "warp.context": 4}


@pytest.fixture(scope="session")
def tiny_detector(make_blobs, tiny):
    return rcnn.train(make_blobs(10), rcnn.Recipe.preset("paper", tiny), device="cpu")


@pytest.fixture(scope="session")
def tiny_successor(random_weights):
    """Settings under which fast-rcnn and faster-rcnn take a few steps on blobs in a second or two."""
    return {
        "features.backbone": "test_resnet",
        "features.weights": str(random_weights("test_resnet")),
        "roi.size": 96,
        "proposals.limit": 40,
        "finetune.iterations": 4,
        "finetune.foreground": 8,
        "finetune.background": 24,
    }


@pytest.fixture(scope="session")
def tiny_modern(random_weights):
    """Settings under which modern takes a few steps on blobs in a second or two."""
    return {
        "features.backbone": "test_resnet",
        "features.weights": str(random_weights("test_resnet")),
        "pooling.size": 96,
        "pooling.zoom": 0,
        "pooling.channels": 8,
        "proposals.limit": 40,
        "localiser.iterations": 3,
        "localiser.batch": 2,
        "svm.passes": 1,
    }


@pytest.fixture(scope="module")
def open_page():
    """Opens an HTML file in Chromium at phone width, checks what every page must satisfy, and returns the page."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        context = browser.new_context(viewport={"width": 375, "height": 800}, offline=True)

        def visit(path):
            page, errors, requests = context.new_page(), [], []
            page.on("console", lambda message: errors.append(message.text))
            page.on("pageerror", lambda error: errors.append(error))
            page.on("request", lambda request: requests.append(request.url))
            page.goto(path.as_uri())
            assert errors == []
            assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert page.evaluate("document.documentElement.scrollWidth") <= 375
            sizes = "[...document.querySelectorAll('main *')].map(e => parseFloat(getComputedStyle(e).fontSize))"
            assert min(page.evaluate(sizes)) >= 12
            assert page.locator("script").count() == 0
            return page

        yield visit
        browser.close()


def pytest_collection_modifyitems(items):
    """The longest files go first, so that neither process is left to run one alone at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_installed.py", "test_faults.py"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA card")
