"""A run folder keeps its images' sides, is used by one command at a time, and loses no finished work."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from PIL import Image, ImageOps

import classic_rcnn
from classic_rcnn import Dataset, Detector, Recipe
from classic_rcnn.cli.main import app
from classic_rcnn.data.export import export_labels
from classic_rcnn.outputs import lock_folder


@pytest.fixture(scope="module")
def finished(make_blobs, recipe_file, tmp_path_factory):
    """Data in ``few`` and ``more``, and a finished run on the first."""
    root = tmp_path_factory.mktemp("finished")
    everything = classic_rcnn.load_dataset(export_labels(make_blobs(20, seed=5), "voc", root / "everything"))
    ordered = sorted(range(20), key=lambda index: everything[index].digest)
    # Chance holds out none of the highest digests, so one is taken. It would hold out the lowest in its place.
    export_labels(everything.subset(ordered[-5:]), "voc", root / "few")
    export_labels(everything.subset(ordered[-5:] + ordered[:1]), "voc", root / "more")
    arguments = ["train", root / "few", "--recipe", recipe_file, "--out", root / "run", "--device", "cpu"]
    app(list(map(str, arguments)), standalone_mode=False)
    return root


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished / "run", tmp_path / "run")


@pytest.fixture
def train(rcnn, finished, recipe_file, tmp_path):
    def call(*more, data=finished / "few", command="train", out="run"):
        return rcnn(command, data, "--recipe", recipe_file, "--out", tmp_path / out, "--device", "cpu", *more)

    return call


def read(path):
    return json.loads(path.read_bytes())


def edit(path, change):
    document = read(path)
    change(document)
    path.write_text(json.dumps(document))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def as_version_0_2_wrote_it(record):
    for key in ("held_out", "model_digest", "classes"):
        record.pop(key, None)


@pytest.mark.parametrize("change", [len, as_version_0_2_wrote_it], ids=["new", "0.2"])
def test_an_image_keeps_its_side(change, train, folder, finished):
    edit(folder / "run.json", change)
    before = read(folder / "splits.json")
    assert train(data=finished / "more").failure is None
    after = read(folder / "splits.json")
    assert after["train"] == before["train"] and set(after["test"]) > set(before["test"])


def test_an_image_keeps_its_side_in_the_scripts(script, folder, finished, recipe_file):
    script("01_data.py", finished / "more", "--recipe", recipe_file, "--out", folder, "--device", "cpu")
    assert script("02_proposals.py", folder).failure is None
    assert read(folder / "run.json")["train_digests"] == read(finished / "run/run.json")["train_digests"]


@pytest.mark.parametrize("change", [len, as_version_0_2_wrote_it], ids=["new", "0.2"])
def test_an_image_keeps_its_side_in_a_sweep(change, train, finished, tmp_path):
    train("--vary", "nms.iou=0.3", command="ablate", out="sweep")
    edit(tmp_path / "sweep/sweep.json", change)
    assert (
        "held out 2 of 6" in train("--vary", "nms.iou=0.3", command="ablate", out="sweep", data=finished / "more").err
    )


def test_near_copies_across_a_users_splits_are_told_beside_the_figures(train, finished, tmp_path):
    data = classic_rcnn.load_dataset(finished / "few")
    export_labels(data.subset(range(4)), "voc", tmp_path / "data/train")
    mirrored = ImageOps.mirror(Image.fromarray(data[0].image()))
    test = Dataset.from_arrays([mirrored], [data[0].boxes], [data[0].labels], data.classes)
    export_labels(test, "voc", tmp_path / "data/val")
    for lists in tmp_path.glob("data/*/ImageSets"):
        shutil.rmtree(lists)
    warning, folder = "Near-copies of training images are 1 of the 1", tmp_path / "run"
    assert warning in train(data=tmp_path / "data").out
    assert all(warning in (folder / name).read_text(encoding="utf-8") for name in ("metrics.json", "report.html"))
    edit(folder / "run.json", as_version_0_2_wrote_it)
    edit(folder / "metrics.json", lambda metrics: metrics["notes"].clear())
    assert warning in train(data=tmp_path / "data").out


def test_a_few_images_make_no_variant_better_or_worse(train, tmp_path):
    assert "too few images" in train("--vary", "proposals.limit=40,1", command="ablate").out
    assert 'class="variant worse"' not in (tmp_path / "run/report.html").read_text(encoding="utf-8")


def test_other_data_does_not_replace_a_finished_model(train, folder, finished, make_blobs, quick, tmp_path):
    before, own = contents(folder), classic_rcnn.load_dataset(finished / "few")
    shared = next(sample for sample in own if sample.name in read(folder / "splits.json")["train"])
    others = [replace(sample, name=f"other-{sample.name}") for sample in make_blobs(4, seed=9)]
    other_images = export_labels(replace(own, samples=[shared, *others]), "voc", tmp_path / "images")
    assert "on other training images" in train(data=other_images).failure
    renamed = replace(own, classes=["cat", "dog"])
    assert "on other classes (disc, square)" in train(data=export_labels(renamed, "voc", tmp_path / "classes")).failure
    with pytest.raises(classic_rcnn.RcnnError, match="on other classes"):
        classic_rcnn.train(renamed, Recipe.preset("paper", quick), out=folder, device="cpu")
    assert contents(folder) == before


def test_a_class_may_be_renamed_in_the_runs_own_data(train, folder, finished, tmp_path):
    data = shutil.copytree(finished / "few", tmp_path / "data")
    assert "Nothing has changed" in train(data=data).err
    for path in data.rglob("*.xml"):
        path.write_text(path.read_text().replace("disc", "circle"))
    assert train(data=data).failure is None
    assert read(folder / "model/model.json")["classes"] == ["circle", "square"]


@pytest.mark.parametrize("arguments", [["train", "--set", "nms.iou=0.4"], ["ablate", "--vary", "nms.iou=0.4"]])
def test_a_folder_in_use_is_refused(arguments, train, folder):
    before = contents(folder)
    with lock_folder(folder):
        assert "another command is writing here" in train(*arguments[1:], "--overwrite", command=arguments[0]).failure
    assert contents(folder) == before


def test_a_run_holds_its_folder_and_its_old_results_until_the_new_are_whole(train, folder, monkeypatch):
    def save(*_):
        with pytest.raises(classic_rcnn.RcnnError, match="another command"), lock_folder(folder):
            pass
        raise KeyboardInterrupt

    before = contents(folder)
    monkeypatch.setattr(Detector, "save", save)
    assert train("--set", "nms.iou=0.4", "--overwrite").failure
    assert [path.name for path, content in contents(folder).items() if content != before[path]] == ["run.json"]
    with lock_folder(folder):
        pass


def test_a_killed_command_leaves_its_folder_free(train, folder):
    program = (
        "import pathlib, sys; from classic_rcnn.outputs import lock_folder\n"
        "with lock_folder(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        assert "another command" in train().failure
        other.kill()
    assert train().failure is None


def damage(path, how):
    if isinstance(how, bytes):
        path.write_bytes(how)
    else:
        edit(path, how)


BAD_MODELS = [
    b"",
    b"{}",
    b"[1]",
    lambda model: model.pop("classes"),
    lambda model: model.update(min_score="high"),
    lambda model: model["recipe"].update({"nms.iou": [1]}),
]


@pytest.mark.parametrize("how", BAD_MODELS)
def test_a_damaged_model_is_named(how, folder):
    damage(folder / "model/model.json", how)
    with pytest.raises(classic_rcnn.RcnnError, match=r"model\.json: damaged"):
        Detector.load(folder, device="cpu")


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("model/model.json", b""),
        ("model/model.json", b"{}"),
        ("model/model.json", lambda model: model["extractor"].clear()),
        ("metrics.json", b"{}"),
        ("metrics.json", lambda metrics: metrics["at_threshold"].pop("TP")),
        ("metrics.json", lambda metrics: metrics["voc07"].update(mAP="high")),
        ("detections.json", b"[{"),
    ],
)
def test_a_damaged_result_is_made_again(name, how, train, folder, finished):
    damage(folder / name, how)
    assert train().failure is None
    assert (folder / name).read_bytes() == (finished / "run" / name).read_bytes()


@pytest.mark.parametrize(
    "how", [b"", b"\xff", lambda run: run.pop("recipe"), lambda run: run["recipe"].update(seed="x")]
)
def test_a_damaged_record_is_named_and_nothing_is_touched(how, train, folder):
    damage(folder / "run.json", how)
    before, failure = contents(folder), train().failure
    assert "run.json: damaged" in failure and "--overwrite" in failure
    assert contents(folder) == before


def test_without_its_record_a_run_is_made_again_on_the_same_sides(train, folder, finished):
    (folder / "run.json").write_text("{}")
    assert train("--overwrite", data=finished / "more").failure is None
    assert read(folder / "splits.json")["train"] == read(finished / "run/splits.json")["train"]


def test_a_network_may_be_evicted_once_its_model_is_saved(train, rcnn, tmp_path, monkeypatch):
    def networks_after_pruning():
        with monkeypatch.context() as temporarily:
            temporarily.setenv("RCNN_CACHE_GB", "0")
            rcnn("cache", "--prune", "--cache", shutil.copytree(cache, tmp_path / "pruned", dirs_exist_ok=True))
        return len(list(tmp_path.glob("pruned/finetuning/*")))

    def interrupt(*_):
        raise KeyboardInterrupt

    cache = tmp_path / "cache"
    with monkeypatch.context() as temporarily:
        temporarily.setattr(Detector, "save", interrupt)
        train("--set", "finetune.iterations=1", "--cache", cache)
    assert networks_after_pruning() == 1
    train("--set", "finetune.iterations=1", "--cache", cache)
    assert networks_after_pruning() == 0
