import json
import shutil
import tarfile
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import classic_rcnn
from classic_rcnn import Detections, load_dataset
from classic_rcnn.cli.output import print_metrics
from classic_rcnn.evaluation.leakage import recorded_training_images
from classic_rcnn.evaluation.results import write_entries, write_results


def labelled(folder, names):
    """A YOLO data set in which every image has other pixels, and a cat in another place."""
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (200, 20), (number, len(folder.name), 0)).save(folder / name)
        (folder / name).with_suffix(".txt").write_text(f"0 {0.04 + 0.07 * number} 0.5 0.05 0.5")
    (folder / "classes.txt").write_text("cat\n")
    return load_dataset(folder)


def truth(sample, label=0):
    return Detections(sample.boxes, np.array([0.9]), np.array([label]))


def as_detect_writes(path, samples, blind=0):
    """The ids are row numbers, the model's first class is not the data's, and it misses the first ``blind`` cats."""
    rows = [(n + 1, s.path.as_posix(), Detections.empty() if n < blind else truth(s, 1)) for n, s in enumerate(samples)]
    write_entries(path, rows, [name for _, name, _ in rows], ["owl", "Cat"], [1, 2])
    return path


def without_names(path):
    keys = ("image_id", "category_id", "bbox", "score")
    path.write_text(json.dumps([{key: entry[key] for key in keys} for entry in json.loads(path.read_bytes())]))


@pytest.fixture
def score(rcnn, tmp_path):
    return lambda path, *more, data=tmp_path / "data": rcnn("evaluate", data, "--detections", path, "--json", *more)


def outcomes(metrics):
    return [metrics["at_threshold"][key] for key in ("TP", "FP", "FN")]


@pytest.fixture
def twelve(tmp_path):
    return labelled(tmp_path / "data", [f"{number}.png" for number in range(1, 13)])


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).parents[1] / "stored/format-1.tar.xz") as archive:
        archive.extractall(folder, [m for m in archive if m.name.startswith(("data", "modern"))], filter="data")
    return folder


def test_images_and_classes_are_matched_by_name_and_one_with_nothing_found_counts(score, twelve, tmp_path):
    path = as_detect_writes(tmp_path / "r.json", twelve, blind=2)
    metrics = score(path).json
    assert (outcomes(metrics), metrics["notes"]) == ([10, 0, 2], [])
    assert score(path, data=(tmp_path / "data").rename(tmp_path / "moved")).json == metrics


def test_a_runs_file_is_scored_on_its_own_test_images_wherever_it_lies(score, twelve, tmp_path):
    held_out = twelve.subset([1, 5, 7])
    write_results(tmp_path / "copy.json", held_out, [Detections.empty(), *map(truth, held_out.samples[1:])])
    metrics = score(tmp_path / "copy.json").json
    assert outcomes(metrics) == [2, 0, 1]
    assert "3 of the split's 12 images" in metrics["notes"][0]


def test_a_stored_runs_file_scores_what_the_run_scored(score, stored, tmp_path):
    expected = json.loads((stored / "modern/metrics.json").read_text())
    assert score(stored / "modern/detections.json", data=stored / "data").json["coco"] == expected["coco"]
    alone = score(shutil.copy(stored / "modern/detections.json", tmp_path), data=stored / "data").json
    assert "no entry for 7 of the images" in alone["notes"][0]


def test_an_older_detect_file_is_read_through_its_counts(score, twelve, tmp_path):
    without_names(path := as_detect_writes(tmp_path / "detections.json", twelve, blind=1))
    rows = [f"data/{sample.name},0,{int(number > 0)}" for number, sample in enumerate(twelve)]
    (tmp_path / "counts.csv").write_text("\n".join(["image,owl,cat", *rows]))
    assert outcomes(score(path).json) == [11, 0, 1]
    (tmp_path / "counts.csv").write_text("\n".join(["image,owl,cat", *rows[::-1]]))
    assert "do not fit the counts.csv" in score(path).failure


def test_an_image_is_never_taken_for_its_namesake(score, tmp_path):
    data = labelled(tmp_path / "data", ["train/1.png", "val/1.png", "test/1.png", "test/2.png"])
    everything = score(as_detect_writes(tmp_path / "r.json", data)).json
    assert outcomes(everything) == [2, 0, 0]
    assert "no labels in this split: 2 images" in everything["notes"][0]

    path = as_detect_writes(tmp_path / "r.json", [sample for sample in data if sample.name == "val/1.png"])
    assert outcomes(score(path).json) == [1, 0, 0]
    assert "none of its images" in score(path, "--split", "test").failure
    assert "none of its images" in score(as_detect_writes(path, labelled(tmp_path / "other", ["2.png"]))).failure


def test_another_tools_names_are_used_unless_they_are_unknown_or_ambiguous(score, tmp_path):
    data = labelled(tmp_path / "data", ["monday/a.png", "friday/a.png", "friday/b.png"])
    x1, y1, x2, y2 = next(sample for sample in data if sample.name == "friday/b.png").boxes[0].tolist()

    def naming(name):
        entry = {"image_id": 77, "category_id": 1, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": 1, "file_name": name}
        (tmp_path / "r.json").write_text(json.dumps([entry]))
        return score(tmp_path / "r.json")

    assert outcomes(naming(r"C:\photos\B.PNG").json) == [1, 0, 2]
    assert "a.png could be" in naming("a.png").failure
    assert "unknown image_id 77 (c.png)" in naming("c.png").failure


def always_finding(found, **attributes):
    """A stand-in for a detector."""
    return SimpleNamespace(
        detect_many=lambda images, *_, **__: (found for _ in images), job_of=lambda _: nullcontext(), **attributes
    )


def test_the_figures_say_when_the_model_was_trained_on_the_images(twelve):
    def notes(trained_on):
        detector = always_finding(Detections.empty(), classes=["cat"], min_score=0.5, trained_on=trained_on)
        return classic_rcnn.evaluate(detector, twelve, jobs=1)["notes"]

    assert "trained on 1 of these 12 images" in notes([twelve[3].digest[:16], "0" * 16])[0]
    assert notes(["0" * 16]) == []
    assert "does not list the images" in notes([])[0]


def test_an_older_model_has_its_training_images_in_its_run_until_that_is_overwritten(stored, tmp_path):
    run = shutil.copytree(stored / "modern", tmp_path / "run")
    digests = {sample.digest[:16] for sample in load_dataset(stored / "data")}
    assert [len(digests & set(recorded_training_images(path))) for path in (run, run / "model")] == [7, 7]
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | {"stages": {}}))
    assert recorded_training_images(run) == []


def test_thresholds_by_class_are_printed_with_the_counts(twelve, stored, capsys):
    detector = always_finding(truth(twelve[0], 1), classes=["owl", "cat"], min_score=0.4, trained_on=["0"])
    metrics = classic_rcnn.evaluate(detector, twelve, min_score={"cat": 0.95}, jobs=1)
    assert metrics["at_threshold"]["min_score"] == {"owl": 0.4, "cat": 0.95}
    print_metrics(metrics)
    said = " ".join(capsys.readouterr().out.split())
    assert "0.95 12 0 mAP" in said
    assert "never reach their threshold, so none of their objects is found: cat." in said
    print_metrics(json.loads((stored / "modern/metrics.json").read_text()))
    assert "From score" in capsys.readouterr().out
