import json
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from classic_rcnn import Recipe
from classic_rcnn.cli.main import main

SCRIPT_FOLDER = Path(__file__).parents[2] / "scripts"


@dataclass
class Outcome:
    failure: object  #: None after a success; else the exit status, or the message
    out: str
    err: str

    @property
    def json(self):
        assert self.failure is None
        return json.loads(self.out)


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs a program's entry point in this process, with these arguments."""

    def call(entry, *arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["rcnn", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            entry()
        return Outcome(stop.value.code or None, *capsys.readouterr())

    return call


@pytest.fixture
def rcnn(run):
    return lambda *arguments: run(main, *arguments)


@pytest.fixture
def script(run):
    return lambda name, *arguments: run(
        lambda: runpy.run_path(str(SCRIPT_FOLDER / name), run_name="__main__"), *arguments
    )


@pytest.fixture(scope="session")
def recipe_file(quick, tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    path.write_text(Recipe.preset("paper", quick).to_toml(), encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def model(tiny_detector, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tiny_detector.save(folder)
    return folder
