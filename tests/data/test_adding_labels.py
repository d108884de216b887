"""The guide's loop: label, train, export, correct, add, and train again."""

import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import classic_rcnn as rcnn
from classic_rcnn.cli.main import main
from classic_rcnn.data.export import export_labels
from classic_rcnn.data.images import find_images
from classic_rcnn.data.loading import READERS, read_collection
from classic_rcnn.data.splits import choose_splits
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.run import Run
from classic_rcnn.runs.source import Source

EXPORTS = ["coco", "voc", "yolo"]
LAYOUTS = [*READERS, "voc lists", "roboflow coco", "roboflow yolo"]


def label(files, layout, data, home):
    """Write a data set as the tool would. Where the layout has splits, the last image is the test set."""
    root, parts = files.root / home, {"train": data.subset(range(len(data) - 1)), "test": data.subset([-1])}
    if layout in EXPORTS or layout == "voc lists":
        export_labels(data, layout.split()[0], root)
        if layout == "voc lists":
            (root / "ImageSets/Main/default.txt").unlink()
            for split, part in zip(["trainval", "test"], parts.values(), strict=True):
                files.text(f"{home}/ImageSets/Main/{split}.txt", "\n".join(sample.name[:-4] for sample in part))
    elif layout.startswith("roboflow"):
        for split, part in parts.items():
            export_labels(part, layout.split()[1], root / split)
            if layout == "roboflow yolo":
                for name in ("data.yaml", "classes.txt", "labels/default/classes.txt"):
                    (root / split / name).unlink()
                for path in list(root.glob(f"{split}/*/default/*")):
                    path.rename(path.parents[1] / path.name)
                files.text(f"{home}/data.yaml", f"train: ../train/images\ntest: ../test/images\nnames: {data.classes}")
    else:
        boxes = {}
        for sample in data:
            Image.fromarray(sample.image()).save(files.path(f"{home}/{sample.name}"))
            boxes[sample.name] = [
                (data.classes[k], *box) for k, box in zip(sample.labels, sample.boxes.tolist(), strict=True)
            ]
        WRITERS[layout](files, home, boxes)


def write_csv(files, home, boxes):
    rows = [",".join(map(str, (name, *box))) for name in boxes for box in boxes[name]]
    files.text(f"{home}/boxes.csv", "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))


def write_labelme(files, home, boxes):
    for name, own in boxes.items():
        files.json(f"{home}/{name[:-4]}.json", {"shapes": [{"label": b[0], "points": [b[1:3], b[3:]]} for b in own]})


def write_cvat(files, home, boxes):
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    images = [f'<image name="{name}">{"".join(box.format(*b) for b in own)}</image>' for name, own in boxes.items()]
    files.text(f"{home}/annotations.xml", f"<annotations>{''.join(images)}</annotations>")


def write_label_studio(files, home, boxes):
    def result(name, x1, y1, x2, y2):
        value = {"x": x1 / 1.28, "y": y1 / 0.96, "width": (x2 - x1) / 1.28, "height": (y2 - y1) / 0.96}
        return {"original_width": 128, "original_height": 96, "value": value | {"rectanglelabels": [name]}}

    tasks = [{"data": {"image": n}, "annotations": [{"result": [result(*b) for b in own]}]} for n, own in boxes.items()]
    files.json(f"{home}/project.json", tasks)


WRITERS = {"csv": write_csv, "labelme": write_labelme, "cvat": write_cvat, "label-studio": write_label_studio}


def contents(*datasets):
    """Each image's pixels with its boxes, whatever the files are called."""
    return sorted(
        (s.image().tobytes(), sorted(zip([data.classes[k] for k in s.labels], s.boxes.round().tolist(), strict=True)))
        for data in datasets
        for s in data
    )


def command(*arguments):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["rcnn", *map(str, arguments)])
        main()
    assert not stop.value.code


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("home", [".", "first"])
def test_corrected_labels_join_the_first_ones(files, make_blobs, layout, export, home):
    # The new images have the names of the old ones, and the classes come in another order.
    first, second = make_blobs(3), make_blobs(3, seed=1).with_classes(["disc"])
    label(files, layout, first, home)
    export_labels(second, export, files.root / "second")
    collection = read_collection(files.root)
    assert collection.problems == []
    splits = choose_splits(collection)
    assert contents(splits.train, splits.test) == contents(first, second)
    if " " in layout:
        assert contents(splits.test) == contents(first.subset([-1]))


@pytest.fixture(scope="module")
def prelabelled(tiny_detector, make_blobs, tmp_path_factory):
    """What ``detect --export coco`` makes of two new photos, with the model of the first labels."""
    folder = tmp_path_factory.mktemp("loop")
    tiny_detector.save(folder / "model")
    photos = export_labels(make_blobs(2, seed=1), "coco", folder / "new") / "images"
    command("detect", photos, "--model", folder / "model", "--out", folder / "out", "--export", "coco", "--jobs", 1)
    return folder / "out"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_guides_loop(files, make_blobs, prelabelled, tiny, layout):
    def train():
        """As the command does, into one folder both times, but without the report."""
        source, folder = Source.of(files.root), files.root.parent / "run"
        with Run(
            folder, source.splits(folder), rcnn.Recipe.preset("paper", tiny), Machine("cpu"), source=source
        ) as run:
            return run.train(), run.splits

    first, truth = make_blobs(3), make_blobs(2, seed=1)
    label(files, layout, first, ".")
    _, before = train()
    out = shutil.copytree(prelabelled, files.root / "prelabelled")
    collection = read_collection(files.root)
    assert contents(collection.dataset()) == contents(first) and collection.problems == []
    assert "prelabelled/coco-labels" in collection.notes[-1]

    corrected = export_labels(truth, "coco", files.root.parent / "corrected")
    shutil.copytree(corrected / "annotations", out / "coco-labels/annotations", dirs_exist_ok=True)
    (out / "coco-labels").rename(files.root / "second")
    data = rcnn.load_dataset(files.root)
    assert contents(data) == contents(first, truth)
    detector, after = train()
    assert len(detector.trained_on) + len(after.test) == 5
    assert {sample.digest for sample in before.test} <= {sample.digest for sample in after.test}
    assert sorted(detector.classes) == ["disc", "square"] and len(detector.detect(truth[0].image()).boxes)


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("out", [".", "detections"])
def test_guesses_stay_out_of_the_data_and_of_the_next_search(files, make_blobs, prelabelled, export, out):
    files.labelled("a", "b")
    shutil.copytree(prelabelled, files.root / out, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*-labels"))
    guesses = export_labels(make_blobs(3), export, files.root / out / f"{export}-labels")
    assert [sample.name for sample in rcnn.load_dataset(files.root)] == ["a.png", "b.png"]
    assert [path.name for path in find_images(files.root)] == ["a.png", "b.png"]
    assert len(rcnn.load_dataset(guesses)) == 3
    (files.root / out / ".rcnn-output").touch()
    guesses.rename(guesses.with_name("corrected"))
    assert len(rcnn.load_dataset(files.root)) == 5


def test_a_train_subset_joins_a_trainval_list(files, make_blobs):
    label(files, "voc lists", make_blobs(3), ".")
    export_labels(make_blobs(2, seed=1), "coco", files.root / "second/train")
    assert len(choose_splits(read_collection(files.root)).train) == 4


def test_labels_that_the_lists_beside_them_leave_out_are_named(files):
    files.labelled("a", "b")
    files.text("ImageSets/Main/train.txt", "a")
    assert "b.xml" in read_collection(files.root).notes[0]


def test_a_folders_own_class_list_counts_under_a_yaml_file(files, make_blobs):
    first, second = make_blobs(3), make_blobs(2, seed=1).with_classes(["disc"])
    label(files, "roboflow yolo", first, ".")
    (export_labels(second, "yolo", files.root / "second") / "data.yaml").unlink()
    assert contents(rcnn.load_dataset(files.root)) == contents(first, second)


def test_unlabelled_photos_do_not_become_yolos_backgrounds(files):
    files.image("first/a.png")
    files.text("first/a.txt", "0 0.5 0.5 0.2 0.2")
    files.text("first/classes.txt", "cat")
    files.image("photos/waiting.png")
    files.image("first/background.png")
    original = rcnn.Dataset.from_arrays([files.image("first/b.png")], [np.array([[1, 1, 9, 9]])], [["cat"]])
    export_labels(replace(original, samples=[replace(original[0], name="first/b.png")]), "coco", files.root / "second")
    names = {sample.name for sample in rcnn.load_dataset(files.root)}
    assert names == {"first/a.png", "first/background.png", "second/images/first_b.png"}


def test_corrected_labels_without_images_find_the_originals(files):
    files.labelled("first/a")
    files.image("first/b.png")
    files.coco("second/instances_default.json", {1: "b.png"}, {1: "cat"}, [(1, 1, {})])
    collection = read_collection(files.root)
    assert collection.format == "voc+coco" and len(collection.dataset()) == 2


def test_a_data_set_that_comes_in_two_formats_with_its_images_copied_is_read_once(files, make_blobs):
    data = make_blobs(3)
    for format in ("voc", "coco"):
        export_labels(data, format, files.root / format)
    collection = read_collection(files.root)
    assert contents(collection.dataset()) == contents(data) and "for the same images" in collection.notes[0]
