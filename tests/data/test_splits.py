import shutil

import pytest

from classic_rcnn.data.loading import read_collection
from classic_rcnn.data.splits import choose_splits, evaluation_split
from classic_rcnn.errors import RcnnError


def names(dataset):
    return {sample.name for sample in dataset}


@pytest.mark.parametrize(
    ("present", "train", "test"),
    [
        ("train val trainval test", "trainval", "test"),
        ("train val trainval", "train", "val"),
        ("train2017 valid test", "train", "test"),
        ("train val extra", "train+other", "val"),
        ("val test", "val", "test"),
    ],
)
def test_the_usual_splits(files, present, train, test):
    files.labelled(*(f"{split}/a" for split in present.split()))
    collection = read_collection(files.root)
    splits = choose_splits(collection)
    assert (splits.train_name, splits.test_name) == (train, test)
    assert evaluation_split(collection)[0] == test


def test_an_unlabelled_test_split_is_not_used(files):
    files.labelled("train/a", "val/b", "test/c")
    files.voc("test/c.xml")
    collection = read_collection(files.root)
    assert choose_splits(collection).test_name == evaluation_split(collection)[0] == "val"
    with pytest.raises(RcnnError, match="no boxes to evaluate on"):
        choose_splits(collection, test="test")


def test_a_copy_of_a_test_image_is_not_trained_on(files):
    files.labelled("train/a", "train/copy", "val/b")
    shutil.copy(files.root / "val/b.png", files.root / "train/copy.png")
    collection = read_collection(files.root)
    splits = choose_splits(collection)
    assert names(splits.train) == {"train/a.png"} and "train/copy.png" in splits.notes[0]
    with pytest.raises(RcnnError, match="none to train on"):
        choose_splits(collection, "val", "val")


def test_new_images_move_no_old_ones(files):
    files.labelled(*map(str, range(60)))
    before = choose_splits(read_collection(files.root))
    files.labelled(*map(str, range(60, 150)))
    collection = read_collection(files.root)
    after = choose_splits(collection)
    assert names(before.test) <= names(after.test) and names(before.train) <= names(after.train)
    assert 15 <= len(after.test) <= 45 and len(after.train) + len(after.test) == 150
    assert len(evaluation_split(collection)[1]) == 150


@pytest.mark.parametrize("stem", "abcdef")
def test_two_images_give_one_a_side(files, stem):
    files.labelled(f"{stem}1")
    with pytest.raises(RcnnError, match="at least two"):
        choose_splits(read_collection(files.root))
    files.labelled(f"{stem}2")
    splits = choose_splits(read_collection(files.root))
    assert len(splits.train) == len(splits.test) == 1
