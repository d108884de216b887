import csv
import errno
import json
import shutil
import tracemalloc
from contextlib import nullcontext
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from classic_rcnn import Detections, load_dataset
from classic_rcnn.boxes import as_boxes
from classic_rcnn.data.export import export_labels
from classic_rcnn.data.images import load_image
from classic_rcnn.data.video import Video, VideoFrame, write_video
from classic_rcnn.detections import thresholds


class ColourFinder:
    """A detector that finds the red square and the blue disc of the test images by their colour."""

    classes, min_score, read = ("square", "disc"), 0.5, staticmethod(load_image)

    def job_of(self, images):
        return nullcontext()

    def with_settings(self, min_score, nms_iou):
        self.min_score = thresholds(self.classes, min_score, self.min_score)
        return self

    def detect(self, image):
        masks = [image[..., channel].astype(int) - image[..., 1] > 100 for channel in (0, 2)]
        labels = [label for label in (0, 1) if masks[label].any()]
        boxes = as_boxes([cv2.boundingRect(masks[label].astype(np.uint8)) for label in labels])
        boxes[:, 2:] += boxes[:, :2]
        labels = np.array(labels, np.int64)
        return Detections(boxes, np.array([0.9, 0.6])[labels], labels).above(self.min_score)


@pytest.fixture
def photos(make_blobs, tmp_path):
    """Two images of one name, and one with a name that a spreadsheet would run."""
    for name, sample in zip(["day 1/é.png", "day 2/é.png", "=1.png"], make_blobs(3, seed=3), strict=True):
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(sample.image()).save(tmp_path / "photos" / name)
    return tmp_path / "photos"


@pytest.fixture
def clip(make_blobs, tmp_path):
    """Five frames at uneven times."""
    frames = zip(range(5), [0, 0.1, 0.2, 0.7, 0.8], (sample.image() for sample in make_blobs(5, seed=3)), strict=True)
    write_video(tmp_path / "clip.mov", map(VideoFrame._make, frames), Fraction(10))
    return tmp_path / "clip.mov"


@pytest.fixture
def detect(rcnn, tmp_path, monkeypatch):
    monkeypatch.setattr("classic_rcnn.detector.Detector.load", lambda *_, **__: ColourFinder())
    return lambda *arguments, out=tmp_path / "out": rcnn("detect", *arguments, "--out", out)


def counts_in(folder):
    return list(csv.reader((folder / "counts.csv").read_text(encoding="utf-8").splitlines()))


def test_a_trained_model_finds_the_objects(rcnn, model, photos, tmp_path):
    arguments = ("--model", model, "--out", tmp_path / "out", "--json")
    found = rcnn("detect", photos, *arguments).json
    assert [sorted(one["class"] for one in image["detections"]) for image in found] == [["disc", "square"]] * 3
    assert len(rcnn("detect", photos / "=1.png", "--min-score", 0, *arguments).json[0]["detections"]) > 2


def test_a_folder_gives_pictures_counts_and_results(detect, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(photos)
    assert "Images: 3. Objects: 6." in detect(".").out
    assert len(list((tmp_path / "out").rglob("*.png"))) == 3
    assert counts_in(tmp_path / "out")[:2] == [["image", "square", "disc"], ["'=1.png", "1", "1"]]
    results = json.loads((tmp_path / "out/detections.json").read_text(encoding="utf-8"))
    assert [result["image_id"] for result in results] == [1, 1, 2, 2, 3, 3]


def test_a_class_may_have_its_own_threshold(detect, photos):
    [found] = detect(photos / "=1.png", "--min-score", "Square=0.95", "--json").json
    assert [one["class"] for one in found["detections"]] == ["disc"]
    for wrong, cause in [("owl=0.5", "square, disc"), ("high", "takes a number"), ("disc=0.1,square=7", "from 0 to 1")]:
        assert cause in detect(photos, "--min-score", wrong).failure


def test_images_of_one_name_do_not_overwrite_each_other(detect, photos, tmp_path):
    detect(photos / "day 1/é.png", photos / "day 2")
    assert sorted(path.name for path in (tmp_path / "out/drawn").glob("*.png")) == ["é-2.png", "é.png"]


def test_every_file_that_is_not_processed_is_named_and_the_rest_are_done(detect, photos):
    (photos / "empty.jpg").touch()
    (photos / "clip.mp4").write_bytes(b"no video")
    for number in range(9):
        (photos / f"{number}.cr2").touch()
    outcome = detect(photos, "--json")
    assert "empty.jpg" in outcome.failure
    assert "clip.mp4" in outcome.failure
    assert all(f"{number}.cr2" in outcome.err for number in range(9))
    assert len(json.loads(outcome.out)) == 3


def test_the_users_files_are_never_written_over_but_its_own_are(detect, photos):
    for _ in range(2):
        assert len(detect(photos, "--json", out=photos).json) == 3
    assert "=1.png: would be overwritten" in detect(photos / "drawn", out=photos).failure
    corrected = (photos / "counts.csv").read_bytes().replace(b",1", b",2", 1)
    (photos / "counts.csv").write_bytes(corrected)
    assert "counts.csv: would be overwritten" in detect(photos, out=photos).failure
    assert (photos / "counts.csv").read_bytes() == corrected


@pytest.mark.parametrize("first", ["detections", "."])
def test_its_own_output_is_never_input(first, detect, photos, monkeypatch):
    monkeypatch.chdir(photos)
    detect(".", "--export", "voc", out=first)
    for out in (first, "other"):
        outcome = detect(".", "--json", out=out)
        assert (len(outcome.json), outcome.err) == (3, "")


def test_guesses_inside_a_data_set_are_not_its_labels_until_they_are_moved(detect, make_blobs, photos, tmp_path):
    data = export_labels(make_blobs(2), "voc", tmp_path / "data")
    detect(photos, "--export", "voc", out=data / "guesses")
    assert len(load_dataset(data)) == 2
    (data / "guesses/voc-labels").rename(data / "second")
    assert len(load_dataset(data)) == 5


@pytest.mark.parametrize("format", ["coco", "voc", "yolo"])
def test_exported_labels_read_back_and_are_never_replaced(format, detect, rcnn, photos, clip, tmp_path):
    found = detect(photos, clip, "--every", 3, "--export", format, "--json").json
    expected = sorted(one["box"] for image in found for one in image["detections"])
    for folder in (tmp_path / "out", tmp_path / f"out/{format}-labels"):
        exported = load_dataset(folder)
        assert len(exported) == 5
        np.testing.assert_allclose(
            sorted(np.vstack([sample.boxes for sample in exported]).round().tolist()), expected, atol=0.51
        )
    scored = rcnn("evaluate", folder, "--detections", tmp_path / "out/detections.json", "--json").json
    assert (scored["at_threshold"]["TP"], scored["notes"]) == (10, [])
    assert "corrected labels" in detect(photos, "--export", format).failure


def test_after_a_stop_at_any_step_the_same_command_goes_on(detect, photos, tmp_path, monkeypatch):
    def contents(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}

    out, stops, steps = tmp_path / "out", [], []

    def copying_first(method):
        def call(path, *arguments, **options):
            if path.is_relative_to(out) and method.__name__ not in steps:
                steps.append(method.__name__)  # so that the copying itself is not a step
                stops.append(shutil.copytree(out, tmp_path / f"stop {len(stops)}"))
                steps.clear()
            return method(path, *arguments, **options)

        return call

    arguments = (photos / "=1.png", "--export", "coco")
    with monkeypatch.context() as temporarily:  # each copy is what a kill at that moment would leave
        for name in ("replace", "rename", "open"):
            temporarily.setattr(Path, name, copying_first(getattr(Path, name)))
        assert detect(*arguments).failure is None
    unfinished = [stop for stop in stops if not (stop / "coco-labels").exists()]
    assert len(unfinished) > 12
    for stop in unfinished:
        assert detect(*arguments, out=stop).failure is None
        assert contents(stop) == contents(out)


def test_a_full_disk_may_cut_the_list_of_its_own_files_short(detect, photos, tmp_path, monkeypatch):
    def fill_the_disk(path, _):
        with (tmp_path / "out/drawn/.rcnn-output").open("a") as listing:
            listing.write('\n["counts.c')
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    with monkeypatch.context() as temporarily:
        temporarily.setattr("classic_rcnn.runs.detect_folder.write_csv", fill_the_disk)
        assert "counts.csv: No space left" in detect(photos).failure
    assert [detect(photos).failure for _ in range(2)] == [None, None]


def test_a_video_keeps_its_frames_numbers_and_times(detect, photos, clip, tmp_path):
    found = detect(photos / "=1.png", clip, "--every", 3, "--json").json
    assert [(row["frame"], row["time"], len(row["detections"])) for row in found[1:]] == [(0, 0, 2), (3, 0.7, 2)]
    assert counts_in(tmp_path / "out") == [
        ["image", "square", "disc", "time_seconds"],
        [str(photos / "=1.png"), "1", "1", ""],
        [f"{clip}#0", "1", "1", "0.0"],
        [f"{clip}#3", "1", "1", "0.7"],
    ]
    drawn = Video(tmp_path / "out/drawn/clip.mp4").frames()
    assert [(frame.time, frame.pixels.shape) for frame in drawn] == [(0, (96, 128, 3)), (0.7, (96, 128, 3))]


def test_a_videos_objects_are_not_added_up_over_its_frames(detect, clip):
    said = detect(clip).out
    assert "Frames searched: 5. Most in one frame: square 1, disc 1." in said
    assert "Objects" not in said


def test_a_video_that_ends_early_is_named_and_its_frames_are_kept(detect, clip, tmp_path):
    clip.write_bytes(clip.read_bytes()[:-1500])
    assert f"{clip}: the video" in detect(clip).failure
    assert 0 < len(counts_in(tmp_path / "out")) - 1 == Video(tmp_path / "out/drawn/clip.mp4").length < 5


def test_a_long_video_takes_no_more_memory_than_a_short_one(detect, tmp_path):
    def peak(length):
        frames = (VideoFrame(n, n / 25, np.zeros((64, 64, 3), np.uint8)) for n in range(length))
        write_video(tmp_path / "long.mp4", frames, Fraction(25))
        tracemalloc.start()
        assert detect(tmp_path / "long.mp4", "--jobs", 1).failure is None
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    short = min(peak(10), peak(10))  # the first call also imports
    assert peak(300) < short + 100_000
