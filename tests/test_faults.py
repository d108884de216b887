"""Kills, full disks, damage and too little memory: the same command goes on to the same result."""

import errno
import math
import multiprocessing
import os
import random
import runpy
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import classic_rcnn as rcnn
from classic_rcnn.cli.main import app, run_plainly
from classic_rcnn.data.export import export_labels
from classic_rcnn.recipe.presets import PRESETS
from classic_rcnn.runs.run_folder import read_record
from classic_rcnn.training import finetuning, regression
from classic_rcnn.training.mining import Miner
from classic_rcnn.training.sgd import Sgd

STAGE_WATCH = str(Path(__file__).with_name("stage_watch.py"))
#: The preset small is killed in every stage, and these others only where they write what it does not.
KILLED_IN = {
    "paper": ["proposals"],
    "modern": ["maps", "localiser", "evaluation"],
    "fast-rcnn": ["finetuning"],
    "faster-rcnn": ["finetuning", "evaluation"],
}


@pytest.fixture(scope="module")
def start():
    """Starts the command in a process of its own, forked from a server that has paid for the imports once."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs SIGKILL and a fork server")
    context = multiprocessing.get_context("forkserver")
    heavy = ["timm", "torch._dynamo", "torchvision.models.detection", "sklearn.svm", "sklearn.linear_model"]
    context.set_forkserver_preload(["classic_rcnn.cli.main", "classic_rcnn.runs.run", *heavy])

    def call(arguments, fatal=None):
        orders = {"arguments": arguments, "fatal": fatal, "threads": torch.get_num_threads()}
        process = context.Process(target=runpy.run_path, args=(STAGE_WATCH, {"ORDERS": orders}, "__main__"))
        process.start()
        return process

    return call


@pytest.fixture(scope="module")
def command(make_blobs, random_weights, tmp_path_factory):
    """The arguments that train a preset, shrunk to a second's work, in a folder with a cache of its own."""
    data = export_labels(make_blobs(4), "voc", tmp_path_factory.mktemp("data"))

    def arguments(preset, folder, *changes, out="run"):
        settings = ["features.backbone=test_resnet", "proposals.limit=30", "warp.size=32", "warp.context=2", *changes]
        settings += ["roi.size=64", "pooling.size=128", "pooling.channels=16", "finetune.foreground=4"]
        settings += ["localiser.iterations=3", "localiser.batch=1", "svm.passes=1"] * (preset == "modern")
        settings += ["finetune.background=12", *["finetune.iterations=3"] * (preset != "modern")]
        places = ["--out", folder / out, "--cache", folder / "cache", "--weights", random_weights("test_resnet")]
        words = ["train", data, "--preset", preset, "--device", "cpu", *places]
        return [*map(str, words), *(word for setting in settings for word in ("--set", setting))]

    return arguments


@pytest.fixture(scope="module")
def calls():
    """For each preset that has had its unbroken run, how many function calls each stage made."""
    return {}


@pytest.fixture(scope="module")
def unbroken(command, calls, tmp_path_factory):
    """The folder of a preset's run that met no fault."""
    folders, watching = {}, runpy.run_path(STAGE_WATCH)["watching"]

    def folder_of(preset):
        if preset not in folders:
            folders[preset] = tmp_path_factory.mktemp(preset)
            with watching(calls.setdefault(preset, {}).__setitem__):
                assert failure_of(command(preset, folders[preset])) is None
        return folders[preset]

    return folder_of


def failure_of(arguments):
    """Run the command here. Gives its message, or None."""
    try:
        return run_plainly(lambda: app(arguments, standalone_mode=False))
    except SystemExit as stop:
        return stop.code


def result(run):
    """model.json names the weights by their hash."""
    return [(run / name).read_bytes() for name in ("model/model.json", "detections.json", "metrics.json")]


@pytest.mark.parametrize("preset", PRESETS)
def test_killed_at_a_random_moment_of_each_stage(preset, start, command, unbroken, calls, tmp_path):
    rng, expected = random.Random(preset), unbroken(preset) / "run"
    stages = list(read_record(expected).stages)
    for stage in KILLED_IN.get(preset, stages[1:]):
        fatal_call = math.ceil(rng.uniform(0.2, 0.8) * calls[preset][stage])
        process = start(command(preset, tmp_path), (stage, fatal_call))
        process.join()
        assert process.exitcode == -signal.SIGKILL, f"{stage} ended before its call number {fatal_call}"
        assert list(read_record(tmp_path / "run").stages) == stages[: stages.index(stage)]
        if (tmp_path / "run/model/model.json").exists():
            assert rcnn.Detector.load(tmp_path / "run", device="cpu").classes == ["disc", "square"]
    assert failure_of(command(preset, tmp_path)) is None
    assert result(tmp_path / "run") == result(expected)


def test_two_trainings_on_one_cache(start, command, unbroken, tmp_path):
    expected = result(unbroken("small") / "run")
    for process in [start(command("small", tmp_path, out=name)) for name in ("first", "second")]:
        process.join()
        assert process.exitcode == 0
    assert result(tmp_path / "first") == result(tmp_path / "second") == expected


def test_the_disk_fills_at_each_kind_of_file_and_a_model_stays_whole(command, unbroken, tmp_path, monkeypatch):
    expected = result(unbroken("small") / "run")
    shutil.copytree(unbroken("fast-rcnn") / "run", tmp_path / "run")
    models = {result(tmp_path / "run")[0], expected[0]}
    write, failed = Path.write_bytes, set()

    def write_half_once(path, content):
        kind = (path.parent.name, path.suffix, content[:20] if path.suffix == ".json" else None)
        if kind not in failed:
            failed.add(kind)
            write(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_half_once)
    while message := failure_of([*command("small", tmp_path), "--overwrite"]):
        assert str(tmp_path) in message
        assert "the same command goes on" in message
        assert (tmp_path / "run/model/model.json").read_bytes() in models
        assert rcnn.Detector.load(tmp_path / "run", device="cpu").classes == ["disc", "square"]
        assert list(tmp_path.rglob(".partial*")) == []
    assert {"proposals", "finetuning", "features", "svms", "model", "run"} <= {folder for folder, *_ in failed}
    assert result(tmp_path / "run") == expected


@pytest.mark.parametrize("preset", ["small", "modern", "faster-rcnn"])
def test_damaged_cache_entries(preset, command, unbroken, tmp_path):
    rng = random.Random(preset)
    for path in sorted(shutil.copytree(unbroken(preset) / "cache", tmp_path / "cache").glob("*/*")):
        if not (content := bytearray(path.read_bytes())):  # the mark that a network may be evicted is no entry
            continue
        content[at := rng.randrange(len(content))] ^= 1
        path.write_bytes(rng.choice([content, content[:at], b"", bytes(len(content))]))
    assert failure_of(command(preset, tmp_path)) is None
    assert result(tmp_path / "run") == result(unbroken(preset) / "run")


@pytest.mark.parametrize("name", ["model/weights-*", "model/model.json", "metrics.json", "losses.json", "report.html"])
def test_a_damaged_or_lost_file_of_a_run_is_made_again(name, command, unbroken, tmp_path):
    shutil.copytree(unbroken("small"), tmp_path, dirs_exist_ok=True)
    [path] = (tmp_path / "run").glob(name)
    if name == "report.html":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:100])
    assert failure_of(command("small", tmp_path)) is None
    assert result(tmp_path / "run") == result(unbroken("small") / "run")
    assert (tmp_path / "run/report.html").is_file()


def card_is_full(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.parametrize(
    ("owner", "name", "fault", "words"),
    [
        (Sgd, "step", card_is_full, "the card's memory ran out in finetuning; lower finetune.foreground"),
        (Miner, "mine", lambda *_: np.empty(2**55, np.uint8), "memory ran out in svms; lower svm.memory_gb"),
        (regression, "fit_ridge", lambda *_: torch.empty(2**55), "in regression; lower regression.max_pairs"),
    ],
)
def test_too_little_memory_names_what_to_set(owner, name, fault, words, command, unbroken, tmp_path, monkeypatch):
    shutil.copytree(unbroken("small") / "cache", tmp_path / "cache")
    for stage in ("finetuning",) if owner is Sgd else ("svms", "regression"):
        shutil.rmtree(tmp_path / "cache" / stage)
    monkeypatch.setattr(owner, name, fault)
    assert words in failure_of(command("small", tmp_path))


def test_a_loss_that_is_not_finite_stops_and_keeps_the_last_good_checkpoint(command, tmp_path, monkeypatch):
    monkeypatch.setattr(finetuning, "CHECKPOINT_EVERY", 0)
    assert "--set finetune.rate" in failure_of(command("faster-rcnn", tmp_path, "finetune.rate=1e12"))
    assert len(list((tmp_path / "cache/finetuning").glob("*-checkpoint*"))) == 1
    assert not (tmp_path / "run/model").exists()
