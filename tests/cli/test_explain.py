import pytest
from PIL import Image


@pytest.fixture
def photo(make_blobs, tmp_path):
    Image.fromarray(make_blobs(1, seed=3)[0].image()).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def test_a_page_is_written_and_replaces_an_earlier_one(rcnn, model, photo, tmp_path):
    page = tmp_path / "new" / "page.html"
    assert "Objects: 2." in rcnn("explain", photo, "--model", model, "--out", page).out
    assert page.read_text(encoding="utf-8").count('<tr class="found">') == 2
    assert "Objects: 0." in rcnn("explain", photo, "--model", model, "--out", page, "--min-score", 1).out
    assert '<tr class="found">' not in page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("report.html", "not a page from rcnn explain"),
        ("photo.png", "not a page from rcnn explain"),
        (".", "is a folder"),
        ("photo.png/page.html", "not a folder"),
    ],
)
def test_other_files_are_refused_before_the_model_is_read(name, cause, rcnn, photo, tmp_path):
    (tmp_path / "report.html").write_text("<!doctype html>rcnn explain", encoding="utf-8")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cause in rcnn("explain", photo, "--model", tmp_path / "missing", "--out", tmp_path / name).failure
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_unreadable_image_is_named(rcnn, model, tmp_path):
    assert "nothing.jpg" in rcnn("explain", tmp_path / "nothing.jpg", "--model", model, "--out", tmp_path / "p").failure
    assert not (tmp_path / "p").exists()
