import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import classic_rcnn as rcnn
from classic_rcnn.cli.main import app
from classic_rcnn.runs.run_folder import read_record


@pytest.fixture(scope="module", params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name)
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    return folder, json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("name", ["paper", "modern", "faster-rcnn"])
def test_a_stored_model_finds_what_it_found(name, stored):
    folder, expected = stored[0], stored[1][name]
    found = rcnn.Detector.load(folder / name, device="cpu").detect(folder / expected["image"], min_score=0)
    assert found.labels[:2].tolist() == expected["labels"]
    assert found.boxes[:2] == pytest.approx(np.array(expected["boxes"]), abs=0.1)
    assert found.scores[:2] == pytest.approx(expected["scores"], abs=0.005)


@pytest.mark.parametrize("name", ["paper", "modern"])
def test_a_stored_run_needs_no_new_work_even_without_its_cache(name, stored, monkeypatch, capsys):
    folder, expected = stored
    monkeypatch.chdir(folder)
    before = {path: path.read_bytes() for path in Path(name).glob("*.*") if path.stem not in ("run", "recipe")}
    app(expected[name]["command"], standalone_mode=False)
    assert "Nothing has changed" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in before} == before


def test_a_run_of_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(rcnn.RcnnError, match=r"format 99.*upgrade"):
        read_record(tmp_path)
