"""Against a real scheduler and two worker processes, on loopback."""

import json
import os
import socket
import subprocess
import sys
import threading
from dataclasses import dataclass

import numpy as np
import pytest

import classic_rcnn as rcnn
from classic_rcnn.experiments import studies
from classic_rcnn.experiments.sweep import Sweep
from classic_rcnn.model.backbones import FrozenBackbone
from classic_rcnn.model.warped_features import WarpedFeatures
from classic_rcnn.proposals import for_recipe
from classic_rcnn.runs.cache import Cache
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.run import Run
from classic_rcnn.runs.source import Source
from classic_rcnn.runs.trial import Trial
from classic_rcnn.training.mining import Miner

distributed = pytest.importorskip("distributed", reason="needs the extra `cluster`")
from classic_rcnn.runs import cluster as cluster_module  # noqa: E402

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@dataclass
class Servers:
    address: str
    client: object
    processes: list

    def add_workers(self, count):
        present = len(self.client.nthreads())
        command = [sys.executable, "-m", "dask", "worker", self.address, "--nthreads", "1", "--no-nanny", *LOOPBACK]
        self.processes += [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(count)]
        self.client.wait_for_workers(present + count, 60)


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    file = tmp_path_factory.mktemp("dask") / "scheduler.json"
    command = [sys.executable, "-m", "dask", "scheduler", "--port", "0", "--scheduler-file", file, *LOOPBACK]
    environment = os.environ | {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1"}
    processes = [subprocess.Popen(command, stderr=subprocess.DEVNULL, env=environment)]
    try:
        with distributed.Client(scheduler_file=str(file), timeout=60, set_as_default=False) as client:
            yield Servers(json.loads(file.read_text())["address"], client, processes)
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture
def cluster(scheduler):
    scheduler.add_workers(2 - len(scheduler.client.nthreads()))
    return scheduler


@pytest.fixture
def only_on_workers(monkeypatch):
    """Makes these fail in this process. The workers are other processes."""

    def forbid(*functions):
        for owner, name in functions:
            monkeypatch.setattr(owner, name, lambda *_, name=name: pytest.fail(f"{name} ran outside the cluster"))

    return forbid


def results(folder):
    files = [path for name in ("detections.json", "metrics.json", "model.json") for path in folder.rglob(name)]
    assert files
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_an_unreachable_scheduler_and_one_with_no_workers(scheduler, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "PATIENCE", 0.5)
    with socket.socket() as unused, pytest.raises(rcnn.RcnnError, match="no Dask scheduler answers"):
        unused.bind(("127.0.0.1", 0))
        Machine(cache=tmp_path, scheduler=f"127.0.0.1:{unused.getsockname()[1]}")
    with pytest.raises(rcnn.RcnnError, match="no workers"):
        Machine(cache=tmp_path, scheduler=scheduler.address)


def test_a_worker_that_cannot_see_the_cache(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(Cache, "write", lambda *_: None)  # as if onto a disk that the workers lack
    with pytest.raises(rcnn.RcnnError, match=r"worker .* cannot see the cache"):
        Machine(cache=tmp_path, scheduler=cluster.address)


def test_images_in_memory_are_refused(cluster, make_blobs, tiny, tmp_path):
    with pytest.raises(rcnn.RcnnError, match="reads images from files"):
        rcnn.train(make_blobs(2), rcnn.Recipe.preset("paper", tiny), cache=tmp_path, scheduler=cluster.address)


def test_a_sweep_equals_the_local_one(cluster, blob_folder, tiny, tmp_path, only_on_workers):
    splits, recipe = Source.of(blob_folder).splits(), rcnn.Recipe.preset("paper", tiny)
    study = studies.grid(recipe, {"svm.negative_iou": [0.1, 0.3], "features.layer": ["pool5", "fc6"]})
    Sweep(tmp_path / "local", splits, recipe, study, Machine("cpu")).run()
    only_on_workers((Trial, "run"), (Miner, "mine"))
    with Machine("cpu", cache=tmp_path / "cache", scheduler=cluster.address) as machine:
        rows = Sweep(tmp_path / "shared", splits, recipe, study, machine).run().rows
    assert results(tmp_path / "shared") == results(tmp_path / "local")
    assert [bool(row.error) for row in rows] == [False, True, False, True]
    assert list((tmp_path / "cache/jobs").iterdir()) == []


def test_modern_equals_the_local_run(cluster, blob_folder, tiny_modern, tmp_path, only_on_workers):
    recipe = rcnn.Recipe.preset("modern", tiny_modern)
    data = rcnn.load_dataset(blob_folder)
    local = rcnn.train(data, recipe, device="cpu").weights
    only_on_workers((for_recipe, "search"), (FrozenBackbone, "forward"), (Miner, "mine"))
    shared = rcnn.train(data, recipe, device="cpu", cache=tmp_path, scheduler=cluster.address).weights
    assert [name for name in local if not np.array_equal(shared[name], local[name])] == []


def test_a_run_equals_the_local_one_though_a_worker_is_killed(cluster, blob_folder, tiny, tmp_path, only_on_workers):
    splits, recipe = Source.of(blob_folder).splits(), rcnn.Recipe.preset("paper", tiny)
    Run(tmp_path / "local", splits, recipe, Machine("cpu")).evaluate()
    only_on_workers((for_recipe, "search"), (WarpedFeatures, "pool5"), (Miner, "mine"))
    victim, ended = cluster.processes[-1], threading.Event()

    def kill_during_the_features():
        while not any((tmp_path / "cache/features").glob("*")) and not ended.wait(0.002):
            pass
        victim.kill()

    (killer := threading.Thread(target=kill_during_the_features)).start()
    try:
        with Machine("cpu", cache=tmp_path / "cache", scheduler=cluster.address) as machine:
            Run(tmp_path / "shared", splits, recipe, machine).evaluate()
            assert machine.cluster.width == 1
    finally:
        ended.set()
        killer.join()
    assert results(tmp_path / "shared") == results(tmp_path / "local")


def test_a_task_that_kills_every_worker_is_a_message_and_no_hang(cluster, tmp_path):
    with Machine(cache=tmp_path, scheduler=cluster.address) as machine:
        [message] = machine.cluster.run(os._exit, [(1,)], "doomed")
    assert "killed every worker" in message
