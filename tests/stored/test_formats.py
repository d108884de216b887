import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import classic_rcnn as rcnn
from classic_rcnn.cli.main import app
from classic_rcnn.runs.run_folder import read_record


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """Each format's folder, with what its models found."""
    formats = {}
    for path in Path(__file__).parent.glob("format-*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(folder := tmp_path_factory.mktemp("stored"), filter="data")
        formats[int(path.name.split("-")[1].split(".")[0])] = folder, json.loads((folder / "expected.json").read_text())
    return formats


@pytest.mark.parametrize(
    ("format", "name"), [(1, "paper"), (1, "modern"), (1, "faster-rcnn"), (2, "modern"), (2, "tuned"), (2, "localiser")]
)
def test_a_stored_model_finds_what_it_found(format, name, unpacked):
    folder, expected = unpacked[format][0], unpacked[format][1][name]
    found = rcnn.Detector.load(folder / name, device="cpu").detect(folder / expected["image"], min_score=0)
    assert found.labels[:2].tolist() == expected["labels"]
    assert found.boxes[:2] == pytest.approx(np.array(expected["boxes"]), abs=0.1)
    assert found.scores[:2] == pytest.approx(expected["scores"], abs=0.005)


def test_a_stored_model_keeps_its_rules(unpacked):
    old, new = (rcnn.Detector.load(unpacked[n][0] / name, device="cpu") for n, name in [(1, "modern"), (2, "tuned")])
    assert (old.depth, len(old.trained_on)) == ("full-range", 7)
    assert (new.depth, len(new.trained_on), new.min_score["disc"], new.recipe.nms.iou) == ("contrast", 7, 0.3, 0.5)


@pytest.mark.parametrize(("format", "name"), [(1, "paper"), (1, "modern"), (2, "modern"), (2, "localiser")])
def test_a_stored_run_needs_no_new_work_even_without_its_cache(format, name, unpacked, monkeypatch, capsys):
    folder, expected = unpacked[format]
    monkeypatch.chdir(folder)
    before = {path: path.read_bytes() for path in Path(name).glob("*.*") if path.stem not in ("run", "recipe")}
    app(expected[name]["command"], standalone_mode=False)
    assert "Nothing has changed" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in before} == before


def test_a_run_of_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(rcnn.RcnnError, match=r"format 99.*upgrade"):
        read_record(tmp_path)
