"""Class lists and split lists, as editors and spreadsheets save them."""

import os

import pytest

from classic_rcnn.data.loading import read_collection
from classic_rcnn.errors import RcnnError

ROW = "1 0.5 0.5 0.2 0.2"


def two_images(files, classes="cat\ndog"):
    for stem in ("a", "b c"):
        files.image(f"{stem}.png", (8, 8))
        files.text(f"{stem}.txt", ROW)
    files.text("classes.txt", classes)


@pytest.mark.parametrize(
    "form",
    [
        "\ufeff{} \r\n{}\r\n\r\n",
        "{}\r\r\n{}\r\r\n",
        '"{}"\n"{}"\n""\n',
        "sep=;\n{};\n{};\n;\n",
        "# Exported today\n\n{}\n{}",
    ],
)
def test_lists_as_people_save_them(files, form):
    two_images(files, form.format("cat", "big dog"))
    files.text("train.txt", form.format("a.png", "b c.png"))
    files.labelled("voc/a", "voc/b c")
    files.text("voc/train.txt", form.format("a", "b c"))
    voc = read_collection(files.root / "voc")
    for path in (files.root / "voc").iterdir():
        path.unlink()
    loose = read_collection(files.root)
    files.text("data.yaml", "train: train.txt\nnames: [cat, big dog]")
    for collection in (voc, loose, read_collection(files.root)):
        assert {name: len(data) for name, data in collection.splits.items()} == {"train": 2}
        assert collection.problems == []
    assert loose.classes == ["cat", "big dog"]


def test_punctuation_may_be_a_class(files):
    two_images(files, '#\n,\n"\na;\n')
    assert read_collection(files.root).classes == ["#", ",", '"', "a;"]


def test_a_comment_between_two_classes_is_no_gap(files):
    two_images(files, "cat\ndog\n# wild ones\nfox")
    assert read_collection(files.root).classes == ["cat", "dog", "fox"]


def test_a_title_does_not_renumber_the_classes(files):
    two_images(files, "My classes\n\ncat\ndog")
    with pytest.raises(RcnnError, match=r"classes\.txt: a gap above line 3"):
        read_collection(files.root)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("classes.txt", "cat\nd\0g", "control character"),
        ("data.yaml", 'names: [cat, "\\ud800"]', "control character"),
        ("data.yaml", "names:\n  0: cat\n  1:", "no name"),
        ("data.yaml", 'names: [cat, "\\U99999999"]', "cannot be read as YAML"),
        ("data.yaml", "names:\n  ? " + "9" * 5000 + "\n  : cat", "map from numbers"),
    ],
    ids=["nul", "surrogate", "empty", "escape", "digits"],
)
def test_a_bad_class_is_blamed_on_the_file_that_declares_it(files, name, content, cause):
    two_images(files)
    files.text(name, content)
    with pytest.raises(RcnnError, match=f"{name}: .*{cause}"):
        read_collection(files.root)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_waited_for(files):
    two_images(files)
    os.mkfifo(files.root / "train.txt")
    assert list(read_collection(files.root).splits) == ["all"]
    files.text("data.yaml", "train: train.txt\nnames: [cat, dog]")
    with pytest.raises(RcnnError, match=r"train\.txt: not a regular file"):
        read_collection(files.root)


def test_an_image_named_like_a_split_keeps_its_labels(files):
    files.image("test1.png")
    files.text("test1.txt", ROW)
    collection = read_collection(files.root)
    assert len(collection.splits["all"][0].boxes) == 1 and collection.problems == []


def test_faults_in_yolos_split_lists_are_named(files):
    two_images(files)
    files.text("train.txt", "a.png\ngone.png")
    files.text("val.txt", "")
    assert read_collection(files.root).problems == [
        "images that train.txt lists but that are missing, left out: 1 (gone.png)",
        "empty split lists: 1 (val.txt)",
    ]
