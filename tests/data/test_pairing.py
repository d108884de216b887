"""Labels reach their own image, and never a namesake of it."""

import pytest

from classic_rcnn.data.loading import load_dataset, read_collection
from classic_rcnn.errors import RcnnError

HEADER = "filename,class,xmin,ymin,xmax,ymax\n"
ROW = "0 0.5 0.5 0.2 0.2"


def write_labels(files, layout, images):
    """One box for each of the images, such as ``day1/a``, whether or not it exists."""
    if layout == "csv":
        files.text("boxes.csv", HEADER + "".join(f"{name}.png,cat,1,1,5,5\n" for name in images))
    elif layout == "coco":
        names = {number: f"{name}.png" for number, name in enumerate(images)}
        files.coco("boxes.json", names, {1: "cat"}, [(number, 1, {}) for number in names])
    for name in images:
        if layout in ("voc", "voc apart"):
            files.voc(f"{'Annotations/' * (layout != 'voc')}{name}.xml", ("cat", 1, 1, 5, 5))
        elif layout in ("yolo", "yolo apart"):
            files.text(f"{'labels/' * (layout != 'yolo')}{name}.txt", ROW)
        elif layout == "labelme":
            files.json(f"{name}.json", {"shapes": [{"label": "cat", "points": [[1, 1], [5, 5]]}]})


def with_boxes(collection):
    return sorted(sample.name for sample in collection.dataset() if len(sample.boxes))


@pytest.mark.parametrize("layout", ["voc", "voc apart", "yolo", "yolo apart", "labelme", "csv", "coco"])
@pytest.mark.parametrize(
    ("labelled", "unlabelled"),
    [(["day1/a"], ["day2/b"]), (["day2/a"], ["day2/b"]), (["day1/a", "day2/c"], ["day2/b", "day3/b"])],
)
def test_a_deleted_images_labels_do_not_pass_to_its_namesake(files, layout, labelled, unlabelled):
    top = "images/" if "apart" in layout else ""
    for name in labelled + unlabelled:
        files.image(f"{top}{name}.png")
    write_labels(files, layout, [*labelled, "day1/b"])
    collection = read_collection(files.root)
    assert with_boxes(collection) == [f"{top}{name}.png" for name in labelled]
    assert any("labels with no image, left out: 1" in line and "day1/b" in line for line in collection.problems)


def test_many_deleted_frames_do_not_pass_to_another_video(files):
    files.labelled(*(f"day1/{frame}" for frame in range(15)))
    for frame in range(15):
        files.image(f"day2/{frame}.png", (8, 8))
    for frame in range(3, 15):
        (files.root / f"day1/{frame}.png").unlink()
    assert with_boxes(read_collection(files.root)) == ["day1/0.png", "day1/1.png", "day1/2.png"]


def test_many_images_that_were_moved_keep_their_labels(files):
    files.labelled(*(f"day1/{frame}" for frame in range(15)))
    for frame in range(3, 15):
        (files.root / f"day1/{frame}.png").rename(files.path(f"moved/{frame}.png"))
    collection = read_collection(files.root)
    assert len(with_boxes(collection)) == 15 and "11 more in that folder" in collection.notes[0]


def test_a_splits_file_does_not_reach_into_another_splits_folder(files):
    files.image("train2017/a.png")
    files.image("val2017/b.png")
    files.coco("annotations/instances_train2017.json", {1: "a.png", 2: "b.png"}, {1: "cat"}, [(1, 1, {}), (2, 1, {})])
    assert with_boxes(read_collection(files.root)) == ["train2017/a.png"]


def test_a_path_out_of_the_folder_beats_a_namesake_in_it(files):
    meant = files.image("raw/a.png")
    files.image("set/a.png")
    assert load_dataset(files.text("set/x.csv", HEADER + "../raw/a.png,cat,1,1,5,5"))[0].path == meant


def test_stale_paths_still_find_their_images(files):
    files.image("train/a.png")
    files.image("val/b.png")
    files.text("x.csv", HEADER + "C:\\old\\images\\a.png,cat,1,1,5,5\n/home/me/b.png,cat,1,1,5,5")
    assert with_boxes(read_collection(files.root)) == ["train/a.png", "val/b.png"]


def test_two_images_that_fit_equally_stop_the_reading_unless_the_label_says_which(files):
    files.image("day1/a.png")
    files.image("day2/a.png")
    files.voc("labels/a.xml", ("cat", 1, 1, 5, 5))
    with pytest.raises(RcnnError, match=r"could be .*day1.* or .*day2"):
        load_dataset(files.root)
    files.voc("labels/a.xml", ("cat", 1, 1, 5, 5), head="<filename>day2/a.png</filename>")
    assert with_boxes(read_collection(files.root)) == ["day2/a.png"]


@pytest.mark.parametrize(
    ("label", "image"),
    [
        ("1a2b3c4d-my photo", "my photo.png"),
        ("1a2b3c4d__my%20photo", "my photo.png"),
        ("cam.v1.2", "cam.v1.2.png"),
        ("scan.tif", "scan.tif.png"),
        ("a.png", "a.png"),
    ],
)
@pytest.mark.parametrize("names", [("classes.txt", "cat"), ("data.yaml", "train: images\nnames: [cat]")])
def test_names_that_tools_changed_or_that_hold_dots(files, label, image, names):
    files.text(*names)
    files.image(f"images/{image}")
    files.text(f"labels/{label}.txt", ROW)
    collection = read_collection(files.root)
    assert (with_boxes(collection), collection.problems) == ([f"images/{image}"], [])


def test_an_image_of_a_kind_that_is_not_read_is_not_called_missing(files):
    files.voc("b.xml", ("cat", 1, 1, 5, 5))
    files.text("b.dcm", "")
    with pytest.raises(RcnnError, match=r"not read.*b\.dcm"):
        load_dataset(files.root)
    files.labelled("a")
    [problem] = read_collection(files.root).problems
    assert "not read" in problem and "b.dcm" in problem


@pytest.mark.parametrize("address", ["/data/local-files/?d=", "https://example.com/photos/"])
def test_the_folders_in_an_address_count(files, address):
    for name in ("day 1/a.png", "day 2/a.png", "day 2/b.png"):
        files.image(name)
    files.text("x.csv", HEADER + "".join(f"{address}day%201/{stem}.png,cat,1,1,5,5\n" for stem in "ab"))
    assert with_boxes(read_collection(files.root)) == ["day 1/a.png"]


def test_an_upload_to_label_studio_is_traced_to_a_name_with_spaces(files):
    for name in ("my cat (1).png", "my dog.png"):
        files.image(name)
    files.text("x.csv", HEADER + "/data/upload/1/1a2b3c4d-my_cat_1.png,cat,1,1,5,5\nmy_dog.png,cat,1,1,5,5")
    assert with_boxes(read_collection(files.root)) == ["my cat (1).png"]


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        (["day1/b", "day3/a"], ["day2/b", "day3/a"]),
        (["labels/day1/b", "labels/day3/a"], ["images/day2/b", "images/day3/a"]),
        (["north/b", "east/a"], ["north/z", "south/b", "east/a"]),
        (["annotations/a", "annotations/b"], ["images/a", "unlabelled/b"]),
    ],
)
def test_the_names_of_folders_give_a_namesake_away(files, labels, images):
    for name in images:
        files.image(f"{name}.png")
    write_labels(files, "voc", labels)
    assert [name[-5:] for name in with_boxes(read_collection(files.root))] == ["a.png"]


@pytest.mark.parametrize("folders", [("images", "images2"), ("images", "test"), ("cats", "dogs")])
def test_one_folder_of_labels_serves_several_of_images(files, folders):
    for folder, stem in zip(folders, "ab", strict=True):
        files.image(f"{folder}/{stem}.png")
        files.voc(f"annotations/{stem}.xml", ("cat", 1, 1, 5, 5), head="<folder>test</folder>")
    assert len(with_boxes(read_collection(files.root))) == 2


@pytest.mark.parametrize("format", ["voc", "coco"])
def test_a_folder_element_or_a_files_name_says_which_folder_is_meant(files, format):
    for name in ("north/a", "south/a", "south/b"):
        files.image(f"images/{name}.png")
    if format == "coco":
        files.coco("labels/instances_north.json", {1: "a.png", 2: "b.png"}, {1: "cat"}, [(1, 1, {}), (2, 1, {})])
    for stem in "ab" * (format == "voc"):
        files.voc(f"labels/{stem}.xml", ("cat", 1, 1, 5, 5), head="<folder>north</folder>")
    assert with_boxes(read_collection(files.root)) == ["images/north/a.png"]


def test_a_folder_of_masks_that_is_named_like_the_label_file_is_not_meant(files):
    files.image("images/a.png")
    files.image("labels/a.png")
    files.text("labels.csv", HEADER + "a.png,cat,1,1,5,5")
    assert with_boxes(read_collection(files.root)) == ["images/a.png"]
