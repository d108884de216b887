import os

import numpy as np
import pytest

from classic_rcnn.runs.cache import Cache, fingerprint

KILOBYTE = {"x": np.arange(250, dtype=np.float32)}


def test_a_fingerprint_tells_apart_what_differs():
    values = [np.zeros(4), np.zeros((2, 2)), np.zeros(4, np.int64), np.ones(4), 0, 0.5, "0", None]
    assert len({fingerprint("kind", value) for value in values}) == len(values)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-9] + b"x" * 9, lambda b: bytes(4)])
def test_a_damaged_entry_is_computed_again(damage, tmp_path):
    cache = Cache(tmp_path)
    cache.write("kind/a", KILOBYTE)
    [(path, _)] = cache.entries()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.read("kind/a") is None
    cache.fetch("kind/a", lambda: KILOBYTE)
    assert (cache.read("kind/a")["x"] == KILOBYTE["x"]).all()


def test_the_least_recently_used_go_first_but_not_pinned_entries_or_other_files(tmp_path):
    cache = Cache(tmp_path)
    for age, name in enumerate("abcd"):
        cache.write(f"kind/{name}", KILOBYTE)
        os.utime(cache.entries()[-1][0], (age, age))
    (tmp_path / "kind/mine.txt").write_text("the user's")
    cache.read("kind/a")
    cache.pinned.add("kind/b")
    cache.prune(3500)
    assert [name for name in "abcd" if cache.has(f"kind/{name}")] == ["a", "b", "d"]
    cache.prune(0)
    assert sorted(path.stem for path in (tmp_path / "kind").iterdir()) == ["b", "mine"]


def test_no_process_evicts_a_checkpoint_or_a_network_that_a_run_still_needs(tmp_path, monkeypatch):
    keys = ["finetuning/a-checkpoint", "finetuning/needed", "finetuning/released", "finetuning/used-again"]
    own = Cache(tmp_path)
    for key in keys:
        own.write(key, KILOBYTE)
    own.release("finetuning/released")
    own.release("finetuning/used-again")
    for path in tmp_path.glob("*/*"):
        os.utime(path, (1, 1))
    own.read("finetuning/used-again")
    monkeypatch.setenv("RCNN_CACHE_GB", "0")
    Cache(tmp_path).write("features/another-runs", KILOBYTE)
    assert [own.has(key) for key in keys] == [True, True, False, True]
    assert Cache(tmp_path).prune() == 0


def test_writing_keeps_to_the_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("RCNN_CACHE_GB", "0.000005")
    cache = Cache(tmp_path)
    for number in range(20):
        cache.write(f"kind/{number}", KILOBYTE)
    assert len(cache.entries()) == 4
