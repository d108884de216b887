import csv
import json
import re
import shutil
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pytest

from classic_rcnn import Recipe, box_iou, load_dataset
from classic_rcnn.data.export import export_labels
from classic_rcnn.evaluation.results import read_results
from classic_rcnn.experiments.studies import STUDIES, named
from classic_rcnn.runs.source import Source
from classic_rcnn.runs.trial import Trial

ROWS = dict(zip(STUDIES, (6, 3, 5, 6, 12, 7, 2, 3, 7, 4), strict=True))


@pytest.fixture
def ablate(rcnn, blob_folder, recipe_file, tmp_path):
    def call(*more, data=blob_folder):
        return rcnn("ablate", data, "--recipe", recipe_file, "--out", tmp_path / "sweep", "--device", "cpu", *more)

    return call


@pytest.fixture
def table(tmp_path):
    return lambda: list(csv.DictReader((tmp_path / "sweep/results.csv").read_text(encoding="utf-8").splitlines()))


@pytest.fixture(scope="module")
def dense_weights(tiny, tmp_path_factory):
    """With fc6 and fc7, for the crops of the tiny recipe."""
    import torch
    from safetensors.torch import load_file, save_file

    weights, path = load_file(tiny["features.weights"]), tmp_path_factory.mktemp("dense") / "alexnet.safetensors"
    for key, inputs in (("classifier.1", 256), ("classifier.4", 4096)):
        weights |= {f"{key}.weight": torch.eye(4096, inputs).half(), f"{key}.bias": torch.zeros(4096)}
    save_file(weights, path)
    return path


@pytest.fixture(scope="module")
def three_and_three(make_blobs, tmp_path_factory):
    """Three images to train on, and three to validate on."""
    folder = export_labels(make_blobs(6), "voc", tmp_path_factory.mktemp("six"))
    stems = sorted(path.stem for path in folder.rglob("*.xml"))
    (folder / "ImageSets/Main").mkdir(parents=True, exist_ok=True)
    for name, members in {"train": stems[:3], "val": stems[3:]}.items():
        (folder / f"ImageSets/Main/{name}.txt").write_text("\n".join(members))
    return folder


def map_by_hand(images):
    """VOC07 mAP of pairs of a sample and its detections, where each image has one object of each of two classes."""
    aps = []
    for label in (0, 1):
        outcomes = []
        for sample, found in images:
            own = found[found.labels == label]
            own = own[np.argsort(-own.scores, kind="stable")]
            near = box_iou(own.boxes, sample.boxes[sample.labels == label])[:, 0] >= 0.5
            outcomes += zip(own.scores, near & (np.cumsum(near) == 1), strict=True)
        hits = np.cumsum([true for _, true in sorted(outcomes, key=lambda outcome: -outcome[0])])
        precision = hits / np.arange(1, len(hits) + 1)
        aps += [precision[10 * hits >= tenths * len(images)].max(initial=0) for tenths in range(11)]
    return np.mean(aps)


def test_shared_stages_run_once_and_a_row_equals_a_single_run(ablate, table, rcnn, blob_folder, recipe_file, tmp_path):
    outcome = ablate("--vary", "svm.negative_iou=0,0.3", "--vary", "refinement=ridge,canny", "--cache", tmp_path / "a")
    done = re.findall(r"(\w+): done", outcome.err)
    assert [done.count(stage) for stage in ("proposals", "features", "regression", "svms")] == [1, 1, 1, 2]
    assert re.search(r"Expect roughly .*\nThey need about", outcome.err.partition("Variant 1")[0])
    assert "Computing on cpu" in outcome.err
    rows = table()
    assert [row["variant"] for row in rows] == ["0, ridge", "0, canny", "0.3, ridge", "0.3, canny"]
    assert (rows[2]["verdict"], rows[2]["difference"]) == ("baseline", "0.0")
    assert float(rows[1]["difference"]) == float(rows[1]["voc07_mAP"]) - float(rows[2]["voc07_mAP"])

    single = ("--set", "svm.negative_iou=0", "--set", "refinement=canny", "--cache", tmp_path / "b", "--device", "cpu")
    rcnn("train", blob_folder, "--recipe", recipe_file, "--out", tmp_path / "run", *single)
    for name in ("detections.json", "metrics.json", "recipe.toml"):
        assert (tmp_path / "run" / name).read_bytes() == (tmp_path / "sweep" / rows[1]["folder"] / name).read_bytes()
    ap = json.loads((tmp_path / "run/metrics.json").read_text())["voc07"]
    assert (float(rows[1]["voc07_mAP"]), float(rows[1]["AP_disc"])) == (ap["mAP"], ap["per_class"]["disc"])


@pytest.mark.parametrize("study", STUDIES)
def test_every_study_runs_from_its_script(
    study, script, table, three_and_three, recipe_file, dense_weights, tiny_modern, tmp_path
):
    settings = ["proposals.limit=12", "proposals.size=64", "proposals.min_size=8"]
    if study in ("finetune-iou", "classifier"):
        settings += ["finetune.iterations=1", "features.layer=fc7"]
    if study == "layers":
        settings += ["finetune.iterations=1", "features.backbone=alexnet", f"features.weights={dense_weights}"]
        settings += ["warp.size=67", "features.precision=fp32"]
    if study == "localiser":
        settings += [f"{key}={value}" for key, value in Recipe.preset("modern", tiny_modern).changes().items()]
    more = (word for setting in settings for word in ("--set", setting))
    arguments = (three_and_three, "--recipe", recipe_file, "--out", tmp_path / "sweep", "--device", "cpu", *more)
    assert script(f"ablations/{study.replace('-', '_')}.py", *arguments).failure is None
    rows = table()
    assert len({row["folder"] for row in rows}) == ROWS[study]
    assert [row["verdict"] for row in rows].count("baseline") == 1

    test = load_dataset(three_and_three, "val")
    assert len(test) == 3

    def maps(row):
        """On the three images, and on each of the ten ways to draw three of them with replacement."""
        images = list(
            zip(test, read_results(tmp_path / "sweep" / row["folder"] / "detections.json", test), strict=True)
        )
        return np.array([map_by_hand(drawn) for drawn in (images, *combinations_with_replacement(images, 3))])

    baseline = maps(next(row for row in rows if row["verdict"] == "baseline"))
    for row in rows:
        # The rarest draw comes once in 27, which is over 2.5%, so the 95% interval spans them all.
        differences = (own := maps(row)) - baseline
        figures = [float(row[key]) for key in ("voc07_mAP", "difference", "difference_low", "difference_high")]
        assert figures == pytest.approx([own[0], differences[0], differences.min(), differences.max()])


def test_with_no_preset_only_those_that_suit_the_study_are_offered(rcnn, blob_folder, tmp_path):
    failure = rcnn("ablate", blob_folder, "--study", "warp", "--out", tmp_path, "--device", "cpu").failure
    assert re.findall(r"--preset (\w+)", failure) == ["small", "paper"]


def test_the_studies_carry_the_papers_figures():
    layers, svm = named("layers", Recipe()), named("svm-iou", Recipe())
    assert [variant.published for variant in layers.variants] == [0.442, 0.462, 0.447, 0.473, 0.531, 0.542, 0.585]
    assert [variant.published_gain for variant in svm.variants] == [-0.04, None, None, 0, None, -0.05]
    assert named("refinement", Recipe()).variants[1].published_gain == 0.043
    assert named("warp", Recipe()).variants[0].overrides.items() <= Recipe().flat().items()


def test_a_failed_variant_spares_the_rest_and_finished_rows_outlive_the_cache(ablate, table, tmp_path, monkeypatch):
    arguments = ("--vary", "features.layer=fc7,pool5", "--vary", "nms.iou=0.1,0.2", "--cache", tmp_path / "cache")
    run, tried = Trial.run, []

    def interrupted(stages, test):
        tried.append(stages.recipe.nms.iou)
        if len(tried) == 2:
            raise KeyboardInterrupt
        return run(stages, test)

    monkeypatch.setattr(Trial, "run", interrupted)
    assert ablate(*arguments).failure
    first = table()[2]
    shutil.rmtree(tmp_path / "cache")
    assert "2 of 4 failed" in ablate(*arguments).failure
    rows = table()
    assert (tried, rows[2]) == ([0.1, 0.2, 0.2], first)
    assert [bool(row["voc07_mAP"]) for row in rows] == [False, False, True, True]
    assert "no weights for fc6" in rows[0]["error"]


def test_another_sweep_and_a_users_files_are_not_written_over(ablate, table, tmp_path):
    assert "1 of 1 failed" in ablate("--vary", "features.layer=fc7").failure  # which leaves nothing to lose
    ablate("--vary", "nms.iou=0.1,0.2")
    assert "--overwrite" in ablate("--vary", "nms.iou=0.1,0.2", "--subset", 3).failure
    assert "--overwrite" in ablate("--vary", "nms.iou=0.1,0.5").failure
    assert ablate("--vary", "nms.iou=0.1,0.2,0.5").failure is None
    assert len(table()) == 3
    (tmp_path / "sweep/sweep.json").unlink()
    assert "not a sweep's" in ablate("--vary", "nms.iou=0.1").failure


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either a study (--study NAME)"),
        (["--study", "svm"], "choose from svm-iou"),
        (["--study", "classifier"], "needs a recipe that fine-tunes"),
        (["--study", "layers", "--set", "finetune.iterations=1", "--set", "features.backbone=resnet18"], "dense"),
        (["--vary", "nms.iou"], "KEY=A,B,C"),
        (["--vary", "nms.iuo=0.1"], "did you mean nms.iou"),
        (["--vary", "nms.iou=0.1,30"], "cannot be '30'"),
    ],
)
def test_mistakes_are_named_before_any_work(arguments, message, ablate, tmp_path):
    assert message in ablate(*arguments).failure
    assert not (tmp_path / "sweep").exists()


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"train": range(4), "val": range(4, 8), "trainval": range(8), "test": range(8, 14)}, ("train", "val")),
        ({"trainval": range(8), "test": range(8, 14)}, ("trainval", "held-out")),
    ],
)
def test_ablations_leave_the_test_split_alone(lists, expected, blob_folder, tmp_path):
    folder = shutil.copytree(blob_folder, tmp_path / "data")
    stems = sorted(path.stem for path in folder.rglob("*.xml"))
    (folder / "ImageSets/Main").mkdir(parents=True, exist_ok=True)
    for name, members in lists.items():
        (folder / f"ImageSets/Main/{name}.txt").write_text("\n".join(stems[n] for n in members))
    splits = Source.of(folder).splits(spare_test=True)
    assert (splits.train_name, splits.test_name) == expected
    assert {sample.path.stem for sample in (*splits.train, *splits.test)} == set(stems[:8])
    assert Source.of(folder, test_split="test").splits(spare_test=True).test_name == "test"


def test_the_page_and_the_table_keep_names_as_text(ablate, table, make_blobs, open_page, tmp_path):
    data = replace(make_blobs(10), classes=["<script>alert(1)</script>", "=猫"])
    folder = export_labels(data, "coco", tmp_path / "data")
    ablate("--vary", "proposals.limit=40,1", "--vary", "features.backbone=test_resnet,=1+1", data=folder)
    assert '\n"40, =1+1",40,\'=1+1,' in (tmp_path / "sweep/results.csv").read_text(encoding="utf-8")
    assert [row["verdict"] for row in table()] == ["baseline", "", "too few images", ""]
    page = open_page(tmp_path / "sweep/report.html")
    for width in (375, 1280):  # the axis's numbers stand over their rules
        page.set_viewport_size({"width": width, "height": 800})
        tracks = [track.bounding_box() for track in page.locator(".track").all()]
        assert len({(box["x"], box["width"]) for box in tracks}) == 1
    text = page.inner_text("main")
    assert all(words in text for words in (*data.classes, "too few images", "unknown backbone", "intervals are wider"))
