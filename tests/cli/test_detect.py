import csv
import json

import numpy as np
import pytest
from PIL import Image

from classic_rcnn import load_dataset
from classic_rcnn.data.video import Video, write_video


@pytest.fixture
def photos(make_blobs, tmp_path):
    """Two images of one name, and one with a name that a spreadsheet would run."""
    for name, sample in zip(["day 1/é.png", "day 2/é.png", "=1.png"], make_blobs(3, seed=3), strict=True):
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(sample.image()).save(tmp_path / "photos" / name)
    return tmp_path / "photos"


@pytest.fixture
def detect(rcnn, model, tmp_path):
    return lambda *arguments, out=tmp_path / "out": rcnn("detect", *arguments, "--model", model, "--out", out)


def test_a_folder_gives_pictures_counts_and_results(detect, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(photos)
    found = detect(".", "--json").json
    assert [sorted(one["class"] for one in image["detections"]) for image in found] == [["disc", "square"]] * 3
    assert len(list((tmp_path / "out").rglob("*.png"))) == 3
    header, first, *_ = csv.reader((tmp_path / "out/counts.csv").read_text(encoding="utf-8").splitlines())
    assert (header, first) == (["image", "square", "disc"], ["'=1.png", "1", "1"])
    results = json.loads((tmp_path / "out/detections.json").read_text())
    assert [result["image_id"] for result in results] == [1, 1, 2, 2, 3, 3]
    assert len(detect("=1.png", "--min-score", 0, "--json").json[0]["detections"]) > 2


def test_images_of_one_name_do_not_overwrite_each_other(detect, photos, tmp_path):
    detect(photos / "day 1/é.png", photos / "day 2")
    assert sorted(path.name for path in (tmp_path / "out/drawn").glob("*.png")) == ["é-2.png", "é.png"]


def test_a_broken_file_is_listed_and_the_rest_are_done(detect, photos, tmp_path):
    (photos / "empty.jpg").touch()
    (photos / "clip.mp4").write_bytes(b"no video")
    outcome = detect(photos, "--json")
    assert "empty.jpg" in outcome.failure
    assert "clip.mp4" in outcome.failure
    assert len(json.loads(outcome.out)) == 3


def test_the_users_files_are_never_written_over_but_its_own_are(detect, photos):
    for _ in range(2):
        assert len(detect(photos, "--json", out=photos).json) == 3
    assert "=1.png: would be overwritten" in detect(photos / "drawn", out=photos).failure
    corrected = (photos / "counts.csv").read_bytes().replace(b",1", b",2", 1)
    (photos / "counts.csv").write_bytes(corrected)
    assert "counts.csv: would be overwritten" in detect(photos, out=photos).failure
    assert (photos / "counts.csv").read_bytes() == corrected


@pytest.mark.parametrize("format", ["coco", "voc", "yolo"])
def test_exported_labels_read_back_and_are_never_replaced(format, detect, photos, tmp_path):
    found = detect(photos, "--export", format, "--json").json
    expected = sorted(one["box"] for image in found for one in image["detections"])
    for folder in (tmp_path / "out", tmp_path / f"out/{format}-labels"):
        exported = load_dataset(folder)
        assert len(exported) == 3
        np.testing.assert_allclose(
            sorted(np.vstack([sample.boxes for sample in exported]).tolist()), expected, atol=0.51
        )
    assert "corrected labels" in detect(photos, "--export", format).failure


def test_a_video_gives_a_drawn_video_and_a_row_a_frame(detect, make_blobs, tmp_path):
    write_video(tmp_path / "clip.mp4", (sample.image() for sample in make_blobs(5, seed=3)), rate=10)
    found = detect(tmp_path / "clip.mp4", "--json").json
    assert [frame["frame"] for frame in found] == list(range(5))
    assert all(frame["detections"] for frame in found)
    drawn = Video(tmp_path / "out/drawn/clip.mp4")
    assert (drawn.rate, [frame.shape for frame in drawn.frames()]) == (10, [(96, 128, 3)] * 5)
