import csv
import json
import os
import re

import pytest

from classic_rcnn.cli.scripts import SUCCESSOR_SCRIPTS
from classic_rcnn.experiments import comparison


@pytest.fixture
def settings(tiny_successor):
    changes = tiny_successor | {"roi.size": 64}
    return ["--device", "cpu", *(word for key, value in changes.items() for word in ("--set", f"{key}={value}"))]


@pytest.fixture
def table(tmp_path):
    return lambda: {row["preset"]: row for row in csv.DictReader((tmp_path / "results.csv").read_text().splitlines())}


def test_presets_side_by_side_on_one_backbone(rcnn, blob_folder, settings, table, open_page, tmp_path, monkeypatch):
    command = ("compare", blob_folder, "--out", tmp_path, "--subset", 4, *settings, "--presets")
    assert rcnn(*command, "faster-rcnn").failure is None
    first = table()["faster-rcnn"]

    monkeypatch.setattr(comparison, "_in_own_process", lambda function, *arguments: function(*arguments))
    outcome = rcnn(*command, "small,fast-rcnn,faster-rcnn")
    assert len(re.findall("finetuning: done", outcome.err)) == 2
    rows = table()
    assert "--overwrite" in rcnn(*command, "small").failure
    assert "--overwrite" in rcnn(*command, "small,fast-rcnn,faster-rcnn", "--subset", 3).failure
    for name, row in rows.items():
        metrics = json.loads((tmp_path / name / "metrics.json").read_text())
        assert (float(row["voc07_mAP"]), float(row["coco_AP"])) == (metrics["voc07"]["mAP"], metrics["coco"]["AP"])
        assert row["backbone"] == "test_resnet"
        assert (tmp_path / name / "splits.json").read_text() == (tmp_path / "small/splits.json").read_text()
        assert int(row["model_bytes"]) == sum(path.stat().st_size for path in (tmp_path / name / "model").iterdir())
        assert min(int(row["cache_bytes"]), int(row["peak_memory_bytes"])) > int(row["model_bytes"])
    recalls = rcnn("propose", blob_folder, "--model", tmp_path / "faster-rcnn", "--json").json
    assert 1 < recalls["boxes_per_image"] <= 40
    assert float(rows["fast-rcnn"]["recall_at_300"]) == 1
    assert all(
        rows["faster-rcnn"][key] == first[key] for key in ("train_seconds", "peak_memory_bytes", "recall_at_300")
    )
    assert [row["published_on_voc2007"][:4] for row in rows.values()] == ["", "57.1", "59.9"]
    text = open_page(tmp_path / "report.html").inner_text("main")
    assert all(words in text for words in ("RPN", "selective search", "69.9 with VGG16", "convolutions", "labels"))


def test_a_preset_whose_process_dies_is_a_message():
    assert "killed" in comparison._in_own_process(os._exit, 9)


def test_an_rpn_proposes_only_once_it_is_trained(rcnn, blob_folder):
    assert "--model" in rcnn("propose", blob_folder, "--preset", "faster-rcnn").failure


@pytest.mark.parametrize(("preset", "name"), SUCCESSOR_SCRIPTS.items())
def test_each_successor_has_its_script(preset, name, script, rcnn, blob_folder, settings, tmp_path):
    assert name in script("01_data.py", blob_folder, "--out", tmp_path, "--preset", preset).failure
    outcome = script(name, blob_folder, "--out", tmp_path, *settings)
    assert re.search(r"Chosen for this data: .*finetune.rate=0.003", outcome.err)
    assert (tmp_path / "pictures" / name).with_suffix(".png").is_file()
    assert "Nothing has changed" in rcnn("train", blob_folder, "--out", tmp_path, "--preset", preset, *settings).err
    assert name in script("02_proposals.py", tmp_path).failure
