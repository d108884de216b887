import json
import subprocess
import sys

import pytest

NATIVE = ("--set", "proposals.engine=native", "--set", "proposals.limit=50")


def test_check(rcnn, blob_folder):
    summary = rcnn("check", blob_folder, "--json").json
    assert (summary["format"], summary["splits"]) == ("voc", {"all": {"images": 14, "boxes": 28}})
    assert "square" in rcnn("check", blob_folder).out


def test_propose_with_and_without_labels(rcnn, blob_folder, model, tmp_path):
    quality = rcnn("propose", blob_folder, *NATIVE, "--out", tmp_path / "boxes.json", "--json").json
    assert quality["recall"] == 1
    assert len(json.loads((tmp_path / "boxes.json").read_text())) == 14
    assert rcnn("propose", blob_folder, "--preset", "small", "--out", tmp_path / "boxes.json").failure is None
    bare = rcnn("propose", blob_folder / "JPEGImages", "--model", model, "--json").json
    assert (bare["images"], bare["recall"]) == (14, None)
    (tmp_path / "labels.json").write_text("{}")
    assert "does not hold proposals" in rcnn("propose", blob_folder, "--out", tmp_path / "labels.json").failure


def test_a_printed_recipe_reads_back(rcnn, tmp_path):
    printed = rcnn("recipe", "--preset", "modern", "--set", "nms.iou=0.45").out
    (tmp_path / "mine.toml").write_text(printed)
    assert "iou = 0.45" in printed
    assert rcnn("recipe", "--recipe", tmp_path / "mine.toml").out == printed


def test_cache(rcnn, blob_folder, tmp_path):
    rcnn("propose", blob_folder, *NATIVE, "--cache", tmp_path)
    assert "proposals" in rcnn("cache", "--prune", "--cache", tmp_path).out
    assert "proposals" not in rcnn("cache", "--clear", "--cache", tmp_path).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("check nowhere", "nowhere"),
        ("recipe --set seed", "KEY=VALUE"),
        ("recipe --preset tiny", "choose from paper, small"),
        ("recipe --recipe nowhere.toml", "nowhere.toml: No such file"),
        ("evaluate .", "either --model RUN or --detections"),
        ("detect nowhere.jpg", "nowhere.jpg: no such file"),
    ],
)
def test_a_mistake_is_one_message(rcnn, arguments, message):
    assert message in rcnn(*arguments.split()).failure


def test_the_light_commands_do_not_load_torch(blob_folder, tmp_path):
    (tmp_path / "none.json").write_text("[]")
    commands = [
        ["--help"],
        ["check", str(blob_folder)],
        ["evaluate", str(blob_folder), "--detections", str(tmp_path / "none.json")],
    ]
    program = f"""
import sys
from classic_rcnn.cli.main import app
for command in {commands!r}:
    app(command, standalone_mode=False)
assert not {{"torch", "numba", "sklearn"}} & sys.modules.keys()
"""
    assert "mAP" in subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout
