"""Against a stand-in for the hub, whose file was saved again after a model had been trained on it."""

import json
import shutil
from types import SimpleNamespace

import huggingface_hub as hub
import numpy as np
import pytest
from safetensors.torch import load_file, save_file

import classic_rcnn as rcnn
from classic_rcnn.cli.main import app
from classic_rcnn.detector import BUNDLED
from classic_rcnn.files import digest_of
from classic_rcnn.model import weights

SETTINGS = {"features.backbone": "test_resnet.r160_in1k", "pooling.size": 96, "pooling.zoom": 0, "pooling.channels": 8}


class Hub:
    def __init__(self, first, folder, monkeypatch):
        self.files, self.cache, self.is_online = {"a1": first}, folder / "hub", True
        monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(self.cache))
        monkeypatch.setattr(hub, "hf_hub_download", self.download)
        monkeypatch.setattr(hub, "hf_hub_url", lambda *_, revision: revision)
        monkeypatch.setattr(hub, "get_hf_file_metadata", lambda url: SimpleNamespace(etag=digest_of(self.file(url)[1])))
        monkeypatch.setattr(
            hub, "list_repo_commits", lambda _: [SimpleNamespace(commit_id=n) for n in self.files][::-1]
        )

    def file(self, revision):
        if not self.is_online:
            raise ConnectionError
        revision = list(self.files)[-1] if revision in (None, "main") else revision
        return revision, self.files[revision]

    def download(self, repository, name, revision=None):
        revision, source = self.file(revision)
        folder = self.cache / f"models--{repository.replace('/', '--')}" / "snapshots" / revision
        folder.mkdir(parents=True, exist_ok=True)
        return shutil.copy(source, folder / name)


@pytest.fixture
def trained(random_weights, make_blobs, tmp_path, monkeypatch):
    """The hub, a saved model, an image, and what the model finds in it. The hub then changes, and its cache is lost."""
    server, image = Hub(random_weights("test_resnet"), tmp_path, monkeypatch), make_blobs(1)[0].image()
    recipe = rcnn.Recipe.preset(
        "modern", SETTINGS | {"proposals.limit": 20, "svm.passes": 1, "localiser.iterations": 2}
    )
    detector = rcnn.train(make_blobs(3), recipe, device="cpu")
    detector.save(tmp_path / "model")
    save_file({key: 2 * value for key, value in load_file(server.files["a1"]).items()}, tmp_path / "later")
    server.files["b2"] = tmp_path / "later"
    shutil.rmtree(server.cache)
    return server, tmp_path / "model", image, detector.detect(image, min_score=0).scores


@pytest.mark.parametrize("names_its_revision", [True, False])
def test_a_model_gets_the_revision_that_it_was_trained_on(names_its_revision, trained):
    server, model, image, scores = trained
    document = json.loads((model / "model.json").read_text())
    assert document["extractor"]["backbone_revision"] == "a1"
    if not names_its_revision:  # as in format 1
        del document["extractor"]["backbone_revision"]
        (model / "model.json").write_text(json.dumps(document))
    server.download("timm/test_resnet.r160_in1k", "model.safetensors")
    assert np.array_equal(rcnn.Detector.load(model, device="cpu").detect(image, min_score=0).scores, scores)


def test_the_bundled_models_revision_is_known():
    assert json.loads((BUNDLED / "model.json").read_text())["extractor"]["backbone_sha256"] in weights._REVISIONS


def test_an_exported_folder_needs_no_network(trained, tmp_path):
    server, model, image, scores = trained
    app(
        ["export", "--model", str(model), "--out", str(tmp_path / "whole"), "--min-score", "disc=0.2"],
        standalone_mode=False,
    )
    shutil.rmtree(server.cache)
    server.is_online = False
    exported = rcnn.Detector.load(tmp_path / "whole", device="cpu")
    assert np.array_equal(exported.detect(image, min_score=0).scores, scores)
    assert exported.min_score["disc"] == 0.2
    with pytest.raises(rcnn.RcnnError, match="rcnn export"):
        rcnn.Detector.load(model)
    with pytest.raises(rcnn.RcnnError, match="already holds files"):
        app(["export", "--model", str(tmp_path / "whole"), "--out", str(model)], standalone_mode=False)
