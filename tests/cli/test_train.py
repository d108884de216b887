import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from classic_rcnn import Dataset
from classic_rcnn.cli.scripts import SCRIPTS
from classic_rcnn.data.export import export_labels

RUN_FILES = {"recipe.toml", "splits.json", "model", "detections.json", "report.html", "metrics.json", "run.json"} | {
    "mining.json"
}


@pytest.fixture
def train(rcnn, blob_folder, recipe_file, tmp_path):
    def call(*more, data=blob_folder):
        return rcnn("train", data, "--recipe", recipe_file, "--out", tmp_path / "run", "--device", "cpu", *more)

    return call


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_folder_and_three_ways_to_its_metrics(train, rcnn, blob_folder, tmp_path):
    assert "mAP" in train().out
    folder = tmp_path / "run"
    assert {path.name for path in folder.glob("[!.]*")} == RUN_FILES
    splits, metrics = (json.loads((folder / name).read_text()) for name in ("splits.json", "metrics.json"))
    assert len(splits["train"]) + len(splits["test"]) == len({*splits["train"], *splits["test"]}) == 14
    assert metrics["voc07"]["mAP"] > 0.8
    assert '"auto"' not in (folder / "recipe.toml").read_text()

    held_out = shutil.copytree(blob_folder, tmp_path / "held-out")
    for name in splits["train"]:
        for path in held_out.rglob(f"{Path(name).stem}.*"):
            path.unlink()
    assert rcnn("evaluate", held_out, "--model", folder, "--device", "cpu", "--json").json == metrics
    threshold = ("--min-score", metrics["at_threshold"]["min_score"])
    assert rcnn("evaluate", held_out, "--detections", folder / "detections.json", *threshold, "--json").json == metrics
    assert "will flatter it" in rcnn("evaluate", blob_folder, "--model", folder).out


def test_a_second_train_computes_nothing_even_without_the_cache(train, tmp_path):
    first = train("--cache", tmp_path / "cache")
    shutil.rmtree(tmp_path / "cache")
    before, second = contents(tmp_path / "run"), train("--cache", tmp_path / "cache")
    assert (second.out, contents(tmp_path / "run")) == (first.out, before)
    assert "done in" not in second.err


def test_a_saved_model_is_evaluated_again_without_training(train, tmp_path):
    arguments = ("--cache", tmp_path / "cache", "--set", "finetune.iterations=2")
    first = train(*arguments)
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "run/report.html").unlink()
    second = train(*arguments)
    assert (second.out, re.findall(r"(\w+): done", second.err)) == (first.out, ["evaluation"])


def test_nothing_is_written_over_unless_asked(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/notes.txt").write_text("mine")
    assert "--overwrite" in train().failure
    assert train("--overwrite").failure is None
    before = contents(tmp_path / "run")
    assert "svm.negative_iou was 0.3" in train("--set", "svm.negative_iou=0.2").failure
    assert contents(tmp_path / "run") == before
    assert train("--set", "svm.negative_iou=0.2", "--overwrite").failure is None
    assert (tmp_path / "run/notes.txt").read_text() == "mine"


def test_a_truncated_image_is_named_before_any_work(train, blob_folder, tmp_path):
    broken = sorted(shutil.copytree(blob_folder, tmp_path / "data").rglob("*.png"))[3]
    broken.write_bytes(broken.read_bytes()[:200])
    assert broken.name in train(data=tmp_path / "data").failure
    assert not (tmp_path / "run").exists()


def test_with_no_gpu_and_no_preset_it_stops_with_advice(rcnn, blob_folder, tmp_path):
    message = rcnn("train", blob_folder, "--out", tmp_path / "run", "--device", "cpu").failure
    assert all(words in message for words in ("would take roughly", "--preset modern", "--preset small"))
    assert not (tmp_path / "run").exists()


def test_the_scripts_in_order_give_what_train_gives(script, train, blob_folder, recipe_file, tmp_path):
    staged, tuned, names = tmp_path / "staged", ("--set", "finetune.iterations=2"), list(SCRIPTS.values())
    assert "01_data.py" in script(names[1], staged).failure
    cold = ("--cache", tmp_path / "cache", "--device", "cpu")
    assert script(names[0], blob_folder, "--recipe", recipe_file, "--out", staged, *tuned, *cold).failure is None
    assert "02_proposals.py" in script("06_svms.py", staged).failure
    for name in names[1:]:
        assert script(name, staged).failure is None
    assert sorted(path.stem for path in (staged / "pictures").iterdir()) == [Path(name).stem for name in names]
    train(*tuned)
    for name in ("detections.json", "metrics.json", "model/model.json", "recipe.toml"):
        assert (staged / name).read_bytes() == (tmp_path / "run" / name).read_bytes()


def test_two_images_of_one_class(train, make_blobs, tmp_path):
    data = make_blobs(2)
    squares = Dataset.from_arrays([s.image() for s in data], [s.boxes[:1] for s in data], [["square"]] * 2)
    assert "held out 1 of 2" in train(data=export_labels(squares, "voc", tmp_path / "data")).err
    assert json.loads((tmp_path / "run/metrics.json").read_text())["voc07"]["per_class"].keys() == {"square"}


def test_a_program_with_no_main_guard_that_used_opencv_first(blob_folder, tiny, tmp_path):
    (tmp_path / "program.py").write_text(
        "import cv2, numpy, classic_rcnn as rcnn\n"
        "cv2.GaussianBlur(numpy.zeros((2000, 2000), 'u1'), (9, 9), 2)\n"
        f"recipe = rcnn.Recipe.preset('paper', {tiny | {'proposals.engine': 'opencv'}!r})\n"
        f"data = rcnn.load_dataset({str(blob_folder)!r}).subset(range(4))\n"
        "print(len(rcnn.train(data, recipe, jobs=2, cache='cache').classes))\n"
    )
    assert subprocess.check_output([sys.executable, "program.py"], cwd=tmp_path, timeout=200).split() == [b"2"]
