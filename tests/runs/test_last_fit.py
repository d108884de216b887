import json

import numpy as np
import pytest

import classic_rcnn as rcnn
from classic_rcnn.cli.main import app
from classic_rcnn.data.export import export_labels


@pytest.fixture
def train(make_blobs, tiny_modern, tmp_path):
    data = export_labels(make_blobs(5), "voc", tmp_path / "data")

    def call(out, *more, command="train"):
        settings = (word for setting in tiny_modern.items() for word in ("--set", "{}={}".format(*setting)))
        arguments = [command, data, "--preset", "modern", "--out", tmp_path / out, "--device", "cpu", *settings, *more]
        app(list(map(str, arguments)), standalone_mode=False)
        return rcnn.Detector.load(tmp_path / out, device="cpu")

    return call


def test_held_out_images_are_scored_first_and_learned_afterwards(train, tmp_path, capsys):
    learned, unseen = train("all"), train("kept", "--set", "learn_held_out=false")
    with_fit, without = (json.loads((tmp_path / name / "metrics.json").read_text()) for name in ("all", "kept"))
    assert len(unseen.trained_on) < len(learned.trained_on) == 5
    assert not np.array_equal(learned.weights["localiser.box_head.weight"], unseen.weights["localiser.box_head.weight"])
    assert with_fit["coco"] == without["coco"]
    assert ["before the last fit" in (tmp_path / name / "report.html").read_text() for name in ("all", "kept")] == [
        1,
        0,
    ]
    assert "trained on 5 of these 5" in rcnn.evaluate(learned, rcnn.load_dataset(tmp_path / "data"))["notes"][0]
    train("all")
    assert "Nothing has changed" in capsys.readouterr().err


def test_with_no_test_split_every_image_is_learned_and_none_is_scored(train, tmp_path):
    assert len(train("run", "--test-split", "none").trained_on) == 5
    assert not (tmp_path / "run/metrics.json").exists()
    with pytest.raises(rcnn.RcnnError, match="no images to evaluate on"):
        train("sweep", "--test-split", "none", "--study", "localiser", command="ablate")
