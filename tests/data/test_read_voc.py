"""VOC, and through it the cleaning that every format shares."""

import numpy as np
import pytest
from PIL import Image

from classic_rcnn.data.images import load_image
from classic_rcnn.data.loading import load_dataset, read_collection
from classic_rcnn.errors import RcnnError

CAT = ("cat", 11, 21, 40, 60)
READ = ("cat", 10, 20, 40, 60)


def test_boxes_are_ordered_clipped_or_dropped(files, objects):
    files.image("a.jpg")
    mended = [("cat", 0, 1, 50.5, 81), ("cat", 40, 60, 11, 21)]
    files.voc("a.xml", *mended, ("cat", 5, 5, 5, 9), ("cat", 200, 5, 300, 9))
    collection = read_collection(files.root)
    assert objects(collection.dataset()) == {"a.jpg": [("cat", 0, 0, 50.5, 80), READ]}
    assert [problem.split(", ")[-1] for problem in collection.problems] == [
        "ordered and clipped: 2 (a.xml)",
        "dropped: 1 (a.xml)",
        "dropped: 1 (a.xml)",
    ]


def test_parts_and_stale_fields_are_passed_over(files, objects):
    files.image("a.PNG")
    files.image("b.jpeg")
    corners = "<xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax>"
    part = f"<part><name>hand</name><bndbox>{corners}</bndbox></part>"
    stale = "<filename>b.jpeg</filename><path>C:\\old\\b.jpeg</path><size><width>0</width></size>"
    files.voc("a.xml", (*CAT, part, "<difficult>1</difficult>"), head=stale)
    files.text("b.xml", "")
    data = load_dataset(files.root)
    assert objects(data) == {"a.PNG": [READ], "b.jpeg": []}
    assert (data[0].width, data[0].height, data[0].difficult.tolist()) == (100, 80, [True])


def test_class_names_are_kept_as_typed(files):
    files.image("a.jpg")
    files.voc("a.xml", *[(name, 1, 1, 9, 9) for name in [" Café au lait ", "猫", "007", "Dog", "dog"]])
    collection = read_collection(files.root)
    assert collection.classes == ["007", "Café au lait", "Dog", "猫"]
    assert collection.dataset()[0].labels.tolist() == [1, 3, 0, 2, 2]
    assert "Dog = dog" in collection.problems[0]


def test_orphans_are_named_and_left_out(files, objects):
    files.labelled("a", "one/same")
    files.image("unlabelled.webp")
    files.voc("orphan.xml", CAT, head="<filename>a.png</filename>")
    files.voc("two/same.xml", CAT)
    files.text("._a.xml", "\0\5")
    collection = read_collection(files.root)
    assert list(objects(collection.dataset())) == ["a.png", "one/same.png"]
    assert collection.problems == [
        "labels with no image, left out: 2 (orphan.xml, two/same.xml)",
        "images with no labels, left out: 1 (unlabelled.webp)",
    ]


def test_one_flat_folder_of_mixed_files(files, objects):
    names = ["a.JPG", "b.jpeg", "c.png", "d.webp", "e.tif"]
    for name in names:
        files.image(name)
        files.voc(f"{name[0]}.xml", CAT)
    for litter in (".DS_Store", "._a.JPG", "Thumbs.db"):
        files.text(litter, "\0\5")
    collection = read_collection(files.root)
    assert objects(collection.dataset()) == {name: [READ] for name in names} and collection.problems == []


def test_two_unicode_spellings_are_one_class(files):
    files.labelled("a", label="caf\u00e9")
    files.labelled("b", label="cafe\u0301")
    collection = read_collection(files.root)
    assert len(collection.classes) == 1 and collection.problems == []


def test_images_of_one_name_keep_their_own_labels(files, objects):
    for video in range(12):
        files.image(f"JPEGImages/v{video}/0.png", (30, 30))
        files.voc(f"Annotations/v{video}/0.xml", (f"v{video}", 1, 1, 9, 9))
    data = load_dataset(files.root)
    assert objects(data) == {f"JPEGImages/v{v}/0.png": [(f"v{v}", 0, 0, 9, 9)] for v in range(12)}
    assert len({sample.id for sample in data}) == 12


def test_an_empty_split_list_is_named(files):
    files.labelled("a")
    files.text("ImageSets/Main/val.txt", "")
    assert read_collection(files.root).problems == ["empty split lists: 1 (ImageSets/Main/val.txt)"]


def test_split_lists(files):
    files.labelled("a", "b 1", "c", "d")
    files.text("ImageSets/Main/train.txt", "\ufeffa\r\n\r\nb 1.png \r\ngone\r\n")
    files.text("ImageSets/Main/cat_train.txt", "a  1\nb 1 -1\n")
    files.text("ImageSets/Main/cat_val.txt", "c -1\n")
    collection = read_collection(files.root)
    assert {name: len(data) for name, data in collection.splits.items()} == {"train": 2, "val": 1, "unlisted": 1}
    assert "(gone)" in collection.problems[0]


@pytest.mark.parametrize("orientation", range(5, 9))
def test_boxes_drawn_on_unrotated_pixels_turn_with_the_image(files, orientation):
    pixels = np.zeros((80, 100), np.uint8)
    pixels[20:70, 10:40] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(files.path("a.png"), exif=exif)
    files.voc("a.xml", ("cat", 11, 21, 40, 70), head="<size><width>100</width><height>80</height></size>")
    [sample] = load_dataset(files.root)
    assert (sample.width, sample.height) == (80, 100)
    assert tuple(sample.boxes[0]) == Image.fromarray(load_image(sample.path)).getbbox()


def test_boxes_drawn_on_the_upright_image_stay(files, objects):
    files.image("a.jpg", orientation=6)
    files.voc("a.xml", CAT, head="<size><width>80</width><height>100</height></size>")
    assert objects(load_dataset(files.root)) == {"a.jpg": [READ]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<annotation><object>", "cannot be read as XML"),
        ("<annot", "cannot be read as XML"),
        ('<!DOCTYPE a [<!ENTITY x "cat">]><annotation>&x;</annotation>', "entities"),
        ("<annotation><object><name>cat</name></object></annotation>", "xmin> is missing"),
    ],
)
def test_damaged_files_are_named(files, content, cause):
    files.labelled("good", "bad")
    files.text("bad.xml", content)
    with pytest.raises(RcnnError, match=f"bad.xml.*{cause}"):
        load_dataset(files.root)


def test_a_box_of_empty_coordinates_marks_a_background_image(files, objects):
    files.image("a.png")
    files.voc("a.xml", ("No finding", "", "", "", ""))
    assert objects(load_dataset(files.root)) == {"a.png": []}
