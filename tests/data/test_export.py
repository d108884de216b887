from dataclasses import replace

import numpy as np
import pillow_heif
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.export import export_labels
from classic_rcnn.data.loading import load_dataset, read_collection
from classic_rcnn.errors import RcnnError

each_format = pytest.mark.parametrize("format", ["coco", "voc", "yolo"])


def random_dataset(seed, count=4, classes=("no", "007", "R&D <1>", "猫 b")):
    rng = np.random.default_rng(seed)
    images, boxes, labels = [], [], []
    for index in range(count):
        size = rng.integers(8, 60, 2)
        box_count = 0 if index == 1 else rng.integers(1, 5)
        start = rng.uniform(0, size - 2, (box_count, 2))
        own = np.hstack([start, rng.uniform(start + 1, size)])
        images.append(rng.integers(0, 256, (size[1], size[0], 3), dtype=np.uint8))
        boxes.append(own.round() if index % 2 else own)
        labels.append(rng.integers(0, len(classes), box_count))
    return Dataset.from_arrays(images, boxes, labels, classes)


def assert_same(written, read):
    read = read.with_classes(written.classes)
    by_pixels = {sample.image().tobytes(): sample for sample in read}
    for sample in written:
        twin = by_pixels[sample.image().tobytes()]
        np.testing.assert_allclose(twin.boxes, sample.boxes, atol=0.011)
        np.testing.assert_array_equal(twin.labels, sample.labels)


@each_format
@pytest.mark.parametrize("seed", range(6))
def test_boxes_survive_the_round_trip(tmp_path, format, seed):
    data = random_dataset(seed)
    collection = read_collection(export_labels(data, format, tmp_path / "out"))
    assert (collection.format, list(collection.splits), collection.problems) == (format, ["all"], [])
    assert_same(data, collection.dataset())


@each_format
def test_two_exports_load_as_one(tmp_path, format):
    first, second = random_dataset(0), random_dataset(1, classes=("dog", "no"))
    export_labels(first, format, tmp_path / "first")
    export_labels(second, format, tmp_path / "second")
    both = load_dataset(tmp_path, "all")
    assert len({sample.id for sample in both}) == 8
    assert len(set(both.category_ids)) == len(both.classes)
    assert_same(first, both)
    assert_same(second, both)


@each_format
def test_awkward_names_stay_inside_and_apart(tmp_path, format):
    names = [
        "../up.png",
        "/root.png",
        "C:\\x\\y.png",
        "train/a.png",
        "train_A.bmp",
        ".hid.png",
        "classes.png",
        "é" * 300,
    ]
    data = random_dataset(0, len(names))
    data = replace(data, samples=[replace(s, name=name) for s, name in zip(data, names, strict=True)])
    export_labels(data, format, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert_same(data, load_dataset(tmp_path / "out", "all"))


@each_format
def test_no_name_in_a_label_file_leads_out_of_the_folder(files, tmp_path, format):
    names = ["../../up", str(tmp_path / "absolute"), "C:\\drive", "..\\..\\back", "D:relative"]
    for index in range(len(names)):
        files.image(f"{index}.png")
    images = {name: f"{name}/{index}.png" for index, name in enumerate(names)}
    files.coco("x.json", images, dict(enumerate(names)), [(name, index, {}) for index, name in enumerate(names)])
    rows = "".join(f"{image},{name},1,1,9,9,{name}\n" for name, image in images.items())
    files.text("x.csv", f"filename,class,xmin,ymin,xmax,ymax,split\n{rows}")
    before, out = set(tmp_path.rglob("*")), tmp_path / "a" / "b"
    for source in ("x.json", "x.csv"):
        data = load_dataset(files.root / source)
        assert_same(data, load_dataset(export_labels(data, format, out / source)))
    assert {path for path in set(tmp_path.rglob("*")) - before if not path.is_relative_to(out)} == {out.parent}


@each_format
def test_rotated_photos_are_copied_as_they_are(files, format):
    data = Dataset.from_arrays([files.image("a.jpg", orientation=6)], [[[5, 50, 30, 95]]], [["cat"]])
    read = load_dataset(export_labels(data, format, files.root / "out"))
    assert read[0].digest == data[0].digest
    assert_same(data, read)


def test_coco_keeps_ids_and_opens_in_pycocotools(tmp_path):
    data = replace(random_dataset(0), category_ids=[0, 7, 3, 90])
    coco = COCO(export_labels(data, "coco", tmp_path) / "annotations" / "instances_default.json")
    assert {number: category["name"] for number, category in coco.cats.items()} == {
        0: "no",
        7: "007",
        3: "R&D <1>",
        90: "猫 b",
    }
    assert len(coco.anns) == sum(len(sample.boxes) for sample in data)


def test_a_folder_with_files_is_left_alone(files):
    mine = files.text("out/notes/mine.txt", "keep")
    with pytest.raises(RcnnError, match="already holds files"):
        export_labels(random_dataset(0), "voc", files.root / "out")
    assert [path for path in files.root.rglob("*") if path.is_file()] == [mine]


def test_yolo_is_laid_out_as_cvat_and_labelimg_expect(tmp_path):
    data = random_dataset(0)
    config = yaml.safe_load((export_labels(data, "yolo", tmp_path) / "data.yaml").read_text(encoding="utf-8"))
    assert config == {"train": "images/default", "names": dict(enumerate(data.classes))}
    assert len(list(tmp_path.glob("images/default/*.png"))) == len(list(tmp_path.glob("labels/default/image*"))) == 4
    for name in ("classes.txt", "labels/default/classes.txt"):
        assert (tmp_path / name).read_text(encoding="utf-8").splitlines() == data.classes


def test_voc_declares_its_classes_for_cvat(tmp_path):
    export_labels(random_dataset(0, classes=("cat", "big dog")), "voc", tmp_path)
    assert (tmp_path / "labelmap.txt").read_text() == "cat:::\nbig dog:::\n"


@pytest.mark.parametrize("name", ["a.heic", "a.jpg"])
def test_heic_photos_become_jpeg_for_labelling_tools(files, name):
    pillow_heif.from_pillow(Image.new("RGB", (64, 32), "red")).save(files.path(name))
    data = Dataset.from_arrays([files.path(name)], [[[5, 5, 30, 25]]], [["cat"]])
    [sample] = load_dataset(export_labels(data, "coco", files.root / "out"))
    with Image.open(sample.path) as image:
        assert (sample.path.suffix, image.format, image.size) == (".jpg", "JPEG", (64, 32))
