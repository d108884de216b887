import pytest

from classic_rcnn.data.loading import load_dataset, read_collection
from classic_rcnn.errors import RcnnError

ROW = "1 0.25 0.5 0.3 0.5\n"
BOX = (10, 20, 40, 60)


@pytest.mark.parametrize(
    "config",
    [
        "train: train/images\nval: valid/images\nnames: [cat, no]",
        "train: ../train/images\nval: ../valid/images\ntest:\nnames:\n  1: no\n  0: cat",
        "path: /content/drive/set\ntrain: train/images\nval: [valid/images]\nnames: [cat, no]",
        "\ufeffnames: [cat, no]\r\ntrain: C:\\me\\set\\train\\images\r\nval: list.txt",
        "names: [cat, no]",
        "train: train\rval: valid\rnames: [cat, no]",
    ],
)
def test_yaml_files_as_people_write_them(files, objects, config):
    for split in ("train", "valid"):
        files.image(f"{split}/images/a.jpg")
        files.text(f"{split}/labels/a.txt", ROW)
    files.text("list.txt", "/other/machine/valid/images/a.jpg\n")
    collection = read_collection(files.text("any name.yml", config).parent)
    assert {split: objects(data) for split, data in collection.splits.items()} == {
        "train": {"train/images/a.jpg": [("no", *BOX)]},
        "val": {"valid/images/a.jpg": [("no", *BOX)]},
    }
    assert collection.problems == []


@pytest.mark.parametrize("names", [("classes.txt", "cat\ndog\n"), ("d.yaml", "train: images\nnames: [cat, dog]")])
def test_polygons_backgrounds_and_orphans(files, objects, names):
    files.text(*names)
    for stem in "abc":
        files.image(f"images/{stem}.jpg")
    files.text("labels/a.txt", ROW + "\n0 0.1 0.25 1.001 0.25 0.5 0.75\n")
    files.text("labels/b.txt", "")
    files.text("labels/orphan.txt", ROW)
    collection = read_collection(files.root)
    assert objects(collection.dataset()) == {
        "images/a.jpg": [("dog", *BOX), ("cat", 10, 20, 100, 60)],
        "images/b.jpg": [],
        "images/c.jpg": [],
    }
    problems = "\n".join(collection.problems)
    assert "background: 1 (images/c.jpg)" in problems and "left out: 1 (labels/orphan.txt)" in problems


def read_rows(files, rows, config=""):
    files.image("images/a.jpg")
    files.text("labels/a.txt", rows)
    files.text("data.yaml", f"train: images\nnames: [cat, dog]\n{config}")
    return read_collection(files.root)


@pytest.mark.parametrize(
    ("row", "config", "confidence"),
    [
        (f"{ROW[:-1]} 0.2 0.4 0.3 0.6", "kpt_shape: [2, 2]", False),
        (f"{ROW[:-1]} 0.2 0.4 2 0 0 0", "kpt_shape: [2, 3]", False),
        (f"{ROW[:-1]} 0.2 0.4 0.7 0.9", "kpt_shape: [1, 3]", True),
        (ROW, "kpt_shape: [17, 3]", False),
        (f"{ROW[:-1]} 0.9", "", True),
        ("1 0.2 0.25 0.4 0.4 0.3 0.75 0.1 0.6", "", False),  # an oriented box
        ("1 0.2 0.25 0.4 0.4 0.3 0.75 0.1 0.6 0.9", "", True),
        ("1 0.25 0.5 0.4 0.75 0.1 0.6 0.3 0.25 0.2 0.7", "task: segment", False),
    ],
)
def test_keypoints_oriented_boxes_and_confidences(files, objects, row, config, confidence):
    collection = read_rows(files, row, config)
    assert objects(collection.dataset()) == {"images/a.jpg": [("dog", *BOX)]}
    assert any("confidence" in note for note in collection.notes) == confidence


@pytest.mark.parametrize(
    ("row", "config", "cause"),
    [
        ("0 0.5 0.5 0.2 0.2 0.45 0.45 0.55 0.55", "", r"a.txt, line 1.*kpt_shape: \[2, 2\]"),
        ("0 0.5 0.5 0.6 0.6 0.3 0.5 0.6 0.4 0.4 0.7 0 0", "", r"kpt_shape: \[4, 2\]"),
        (f"{ROW[:-1]} 0.2 0.4 1 0.3 0.6 1", "", r"kpt_shape: \[2, 3\]"),
        (f"{ROW[:-1]} 0.2 0.4 2", "", r"kpt_shape: \[1, 3\]"),
        (f"{ROW[:-1]} 0.9 1", "", "track's id"),
        (f"{ROW[:-1]} 0.2 0.4", "kpt_shape: [2, 2]", "a.txt, line 1: 2 numbers follow the box"),
        (ROW, "kpt_shape: 17", "data.yaml: `kpt_shape` must be"),
    ],
)
def test_more_numbers_after_a_box_are_not_taken_for_a_polygon(files, row, config, cause):
    with pytest.raises(RcnnError, match=cause):
        read_rows(files, row, config)


def test_a_small_polygon_is_not_taken_for_keypoints(files, objects):
    collection = read_rows(files, "0 0.4 0.4 0.5 0.4 0.5 0.5 0.4 0.5")
    assert objects(collection.dataset()) == {"images/a.jpg": [("cat", 40, 32, 50, 40)]}


def test_classes_with_no_names_are_numbers(files, objects):
    files.image("a.jpg")
    files.text("a.txt", ROW)
    assert objects(load_dataset(files.root)) == {"a.jpg": [("1", *BOX)]}


def test_labels_that_match_no_image_are_not_read_as_backgrounds(files):
    files.image("images/a.jpg")
    files.text("boxes/a.txt", ROW)
    files.text("data.yaml", "train: images\nnames: [cat, dog]")
    assert load_dataset(files.root)[0].labels.tolist() == [1]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 25 40 30 40", "pixels"),
        ("2 0.5 0.5 0.1 0.1", "no class 2"),
        ("0 0.5 0.5 0.1", "4 numbers"),
        ("0 0.5 0.5 0.1 0.1 1.2", "rotated box"),
        ("0 0.5 0.5 0.1 0.1 0.5 0.5 2 0.5 0.5 2", "kpt_shape"),
        ("0 0,5 0,5 0,1 0,1", "with a point"),
    ],
)
def test_faults_are_named(files, row, cause):
    files.image("a.jpg")
    files.text("classes.txt", "cat\ndog")
    files.text("a.txt", ROW + row)
    with pytest.raises(RcnnError, match=f"a.txt, line 2.*{cause}"):
        load_dataset(files.root)


@pytest.mark.parametrize(
    "lists",
    [
        {
            "classes.txt": "dog\ncat",
            "notes.json": '{"categories": [{"id": 1, "name": "dog"}, {"id": 2, "name": "cat"}]}',
        },
        {"notes.json": '{"categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}]}'},
        {
            "classes.txt": "dog\ncat",
            "notes.json": '{"categories": [{"id": 1, "name": "dog"}, {"id": 0, "name": "cat"}]}',
        },
        {"coco.names": "person\nbicycle", "obj.names": "cat\ndog"},
        {"cfg/pets.names": "cat\ndog"},
    ],
)
def test_the_class_list_of_label_studio_or_darknet_is_found(files, lists):
    files.image("images/a.png")
    files.text("labels/a.txt", "1 0.5 0.5 0.2 0.2")
    for name, content in lists.items():
        files.text(name, content)
    data = load_dataset(files.root)
    assert data.classes[data[0].labels[0]] == "dog"
