"""The package as users get it: installed outside the checkout, with this environment's libraries."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from classic_rcnn import RcnnError, Recipe, __version__
from classic_rcnn.model.weights import find_weights

ROOT = Path(__file__).parents[1]
OFFLINE = ("--quiet", "--no-deps", "--no-build-isolation", "--no-index")


def call(*command, folder=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(requirement, folder):
    """Returns the new environment's ``rcnn``, and its copy of the package."""
    venv.create(folder, symlinks=os.name != "nt")
    scripts, libraries = (Path(sysconfig.get_path(kind, "venv", {"base": folder})) for kind in ("scripts", "purelib"))
    (libraries / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    call(scripts / "python", "-m", "pip", "install", *OFFLINE, "--ignore-installed", "--no-compile", requirement)
    where = call(scripts / "python", "-c", "import classic_rcnn; print(classic_rcnn.__file__)", folder=folder)
    assert Path(where.strip()).parent.samefile(libraries / "classic_rcnn")
    return scripts / "rcnn", libraries / "classic_rcnn"


def files_of(package):
    files = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(package): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, since a build leaves files in the folder that it builds."""
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "classic_rcnn", folder / "classic_rcnn", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def from_wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", folder, source)
    return install(next(folder.glob("*.whl")), folder / "environment")


def test_a_git_url_installs_every_file_of_the_package(source, tmp_path):
    if not shutil.which("git"):
        pytest.skip("needs git")
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for words in (["init"], ["add", "."], ["commit", "-m", "test"]):
        call(*git, *words, folder=source)
    command, package = install(f"git+{source.as_uri()}", tmp_path)
    assert files_of(package) == files_of(ROOT / "classic_rcnn")
    assert call(command, "--version").strip() == __version__


def test_the_wheel_holds_every_file_of_the_package(from_wheel):
    assert files_of(from_wheel[1]) == files_of(ROOT / "classic_rcnn")


def test_the_demo_and_detect_work_from_the_wheel(from_wheel, tmp_path):
    from PIL import Image
    from skimage import data

    try:
        for preset in ("small", "modern"):
            find_weights(Recipe.preset(preset).features)
    except RcnnError:
        pytest.skip("needs pretrained weights, which could not be downloaded")
    assert str(Path("runs/demo/pictures")) in call(from_wheel[0], "demo", folder=tmp_path)
    assert json.loads((tmp_path / "runs/demo/metrics.json").read_text())["voc07"]["mAP"] >= 0.8
    assert {path.name for path in (tmp_path / "runs/demo/pictures").iterdir()} == {"shapes.jpg", "photographs.jpg"}
    Image.fromarray(data.chelsea()).save(tmp_path / "photo.jpg")
    [found] = json.loads(call(from_wheel[0], "detect", "photo.jpg", "--json", folder=tmp_path))
    assert found["detections"][0]["class"] == "cat"
    assert (tmp_path / "detections/drawn/photo.jpg").is_file()
