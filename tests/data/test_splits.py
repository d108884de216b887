import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from classic_rcnn import Dataset
from classic_rcnn.data.collection import Collection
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


def scenery(seed, width=96):
    cells = np.random.default_rng(seed).integers(30, 190, (8, width // 8, 3), np.uint8)
    return Image.fromarray(cells).resize((width, 64), Image.Resampling.BICUBIC)


def divide(images, earlier=None):
    """Hold out some of these images, after earlier splits of the first of them. Gives the positions held out, too."""
    data = Dataset.from_arrays(images, [[[1, 1, 9, 9]]] * len(images), [["thing"]] * len(images))
    sides = {s.digest: own is earlier.test for own in (earlier.train, earlier.test) for s in own} if earlier else {}
    collection = Collection("arrays", data.classes, {"all": data})
    splits = choose_splits(collection, earlier=lambda pool: [sides.get(sample.digest) for sample in pool])
    return splits, {sample.id - 1 for sample in splits.test}


@pytest.mark.parametrize("first", range(0, 30, 6))
def test_near_copies_are_held_out_together(first):
    photos = [ImageEnhance.Brightness(scenery(seed)) for seed in range(first, first + 6)]
    splits, held = divide([photo.enhance(factor) for photo in photos for factor in (0.7, 1, 1.3)])
    assert 0 < len(held) == 3 * len({index // 3 for index in held}) < 18
    assert splits.warnings == []


def test_a_fifth_of_the_pictures_is_held_out_however_many_copies_each_has():
    turns = list(Image.Transpose)[:4]
    held = divide([scenery(seed, 64).transpose(turn) for seed in range(100) for turn in turns])[1]
    assert 10 <= len(held) / 4 <= 30


def test_the_longer_of_two_videos_is_trained_on():
    for seed in range(4):
        views = [scenery(seed, 160)] * 12 + [scenery(seed + 50, 160)] * 4
        assert divide([view.crop((x, 0, x + 96, 64)) for x, view in enumerate(views)])[1] == {12, 13, 14, 15}


def test_of_a_single_scene_the_last_fifth_is_held_out_with_a_warning():
    frames = [scenery(0, 200).crop((left, 0, left + 96, 64)) for left in range(0, 60, 2)]
    splits, held = divide(frames[:20])
    assert held == {16, 17, 18, 19} and "one scene" in splits.notes[0] and "4 of the 4" in splits.warnings[0]
    assert divide(frames, splits)[1] == held | {28, 29}


@pytest.mark.parametrize("step", [0.25, 0.5, 1])
def test_most_of_a_slow_video_is_trained_on(step):
    frames = [scenery(0, 200).resize((96, 64), box=(step * n, 0, step * n + 96, 64)) for n in range(20)]
    assert 1 <= len(divide(frames)[1]) <= 8


def test_a_users_own_splits_are_kept_and_their_near_copies_named(files):
    files.labelled("train/a", "train/b", "val/c", "val/mirrored")
    ImageOps.mirror(Image.open(files.root / "train/a.png")).save(files.root / "val/mirrored.png")
    splits = choose_splits(read_collection(files.root))
    assert len(splits.train) == 2 and "1 of the 2 images evaluated on (val/mirrored.png)" in splits.warnings[0]


def test_old_images_keep_their_side_in_small_sets():
    would_have_moved = 0
    for first in range(0, 80, 8):
        images = [scenery(seed) for seed in range(first, first + 8)]
        splits, held = divide(images[:3])
        assert divide(images, splits)[1] & {0, 1, 2} == held
        would_have_moved += divide(images)[1] & {0, 1, 2} != held
    assert would_have_moved > 0


def test_a_new_image_that_links_the_sides_moves_its_near_copy_to_training():
    frames = [scenery(0, 200).crop((left, 0, left + 96, 64)) for left in range(7)]
    images = [frames[0], frames[6], *map(scenery, range(1, 5))]
    splits = divide(images)[0]
    data = Dataset.from_arrays(images, [[]] * 6, [[]] * 6, [])
    earlier = replace(splits, train=data.subset([0, 2, 3, 4]), test=data.subset([1, 5]))
    assert divide(images, earlier)[1] == {1, 5}
    splits, held = divide([*images, *frames[1:6]], earlier)
    assert held == {5} and "links the two sides: 1 (image-000002.png)" in splits.notes[0]


def test_held_out_images_are_named_when_an_added_split_ends_the_hold_out(files):
    files.labelled("first/a", "first/b", "second/train/c", "second/valid/d")
    splits = choose_splits(read_collection(files.root), earlier=lambda data: [s.name == "first/b.png" for s in data])
    assert "Once held out" in splits.notes[0] and "1 (first/b.png)" in splits.notes[0]
