import subprocess
import sys
import zlib

import pytest

from classic_rcnn.data.checks import summarise
from classic_rcnn.data.loading import load_dataset, read_collection
from classic_rcnn.errors import RcnnError


@pytest.mark.parametrize(
    ("path", "format", "images", "boxes"),
    [
        ("voc07-mini", "voc", {"train": 600, "val": 400}, 3235),
        ("bccd", "voc", {"train": 205, "val": 87, "trainval": 292, "test": 72}, 4886),
        ("raccoon", "csv", {"train": 160, "test": 40}, 217),
        ("formats/coco", "coco", {"val": 9}, 98),
        ("formats/coco-roboflow", "coco", {"test": 10}, 32),
        ("formats/yolo", "yolo", {"train": 8, "val": 3}, 63),
        ("formats/labelme", "labelme", {"all": 3}, 29),
    ],
)
def test_public_data_sets(shared, path, format, images, boxes):
    collection = read_collection(shared / "data" / path)
    assert collection.format == format
    assert {name: len(data) for name, data in collection.splits.items()} == images
    assert sum(len(sample.boxes) for sample in collection.dataset()) == boxes


def test_the_format_that_defines_splits_wins(files):
    files.labelled("a", "b")
    files.text("train_labels.csv", "filename,class,xmin,ymin,xmax,ymax\na.png,dog,1,1,5,5")
    collection = read_collection(files.root)
    assert collection.classes == ["dog"] and "read csv, which defines splits" in collection.notes[0]
    assert read_collection(files.root, format="voc").classes == ["cat"]


def test_ids_stay_as_images_are_added(files):
    files.labelled("2008_000012", "Tabby")
    expected = [2008000012, zlib.crc32(b"tabby")]
    assert [sample.id for sample in load_dataset(files.root)] == expected
    files.labelled("A")
    assert [sample.id for sample in load_dataset(files.root)][::2] == expected
    (files.root / "Tabby.png").unlink()
    assert [sample.id for sample in load_dataset(files.root, need_images=False)][::2] == expected


def test_mistakes_in_the_call(files):
    with pytest.raises(RcnnError, match="no such file or folder"):
        load_dataset(files.root)
    files.image("a.png")
    with pytest.raises(RcnnError, match="no labelled images"):
        load_dataset(files.root)
    files.labelled("train/b", "val/c")
    with pytest.raises(RcnnError, match=r"no split 'test'.*train, val"):
        load_dataset(files.root, "test")
    with pytest.raises(RcnnError, match=r"unknown format 'kitti'.*voc"):
        load_dataset(files.root, format="kitti")


def test_summary(files):
    files.labelled("train/a", "train/cut", "train/empty")
    files.labelled("val/b", label="dog")
    cut = files.root / "train/cut.png"
    cut.write_bytes(cut.read_bytes()[:200])
    files.text("train/empty.png", "")
    summary = summarise(read_collection(files.root))
    assert summary["splits"] == {"train": {"images": 3, "boxes": 3}, "val": {"images": 1, "boxes": 1}}
    assert summary["boxes_per_class"] == {"cat": {"train": 3, "val": 0}, "dog": {"train": 0, "val": 1}}
    assert summary["box_sizes"]["p50"] == 10
    empty, truncated, untrained = summary["problems"]
    assert "empty.png" in empty and "cut.png" in truncated
    assert untrained == "classes with no training boxes: 1 (dog)"


def test_reading_loads_no_heavy_library():
    code = (
        "import sys, classic_rcnn.data.loading, classic_rcnn.data.checks, classic_rcnn.data.export;"
        "sys.exit(len({'torch', 'numba', 'sklearn', 'cv2'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
