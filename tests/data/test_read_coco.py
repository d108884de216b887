import pytest

from classic_rcnn.data.loading import load_dataset, read_collection
from classic_rcnn.errors import RcnnError

BOX = (10, 20, 40, 60)


def test_ids_may_differ_between_splits(files, objects):
    files.image("train/a.jpg")
    files.image("valid/a.jpg")
    files.coco("train/_annotations.coco.json", {0: "a.jpg"}, {0: "things", 3: "cat", 9: "dog"}, [(0, 9, {})])
    files.coco("valid/_annotations.coco.json", {0: "a.jpg"}, {1: "dog"}, [(0, 1, {}), (0, 1, {})])
    collection = read_collection(files.root)
    train, val = collection.splits["train"], collection.dataset("valid")
    assert collection.classes == train.classes == val.classes == ["cat", "dog"]
    assert (train.category_ids, val.category_ids) == ([3, 9], [2, 1])
    assert train[0].id == val[0].id == 0
    assert objects(collection.dataset()) == {"train/a.jpg": [("dog", *BOX)], "valid/a.jpg": [("dog", *BOX)] * 2}
    assert [sample.id for sample in collection.dataset()] == [0, 1]


def test_crowds_areas_and_polygons_without_images(files):
    polygon = {"bbox": [], "segmentation": [[1, 2, 9, 2, 5, 8]]}
    path = files.coco("x.json", {"a": "a.jpg"}, {1: "cat"}, [("a", 1, {"iscrowd": 1, "area": 7}), ("a", 1, polygon)])
    [sample] = load_dataset(path, need_images=False)
    assert (sample.id, sample.width, sample.height) == ("a", 100, 80)
    assert sample.crowd.tolist() == sample.difficult.tolist() == [True, False]
    assert sample.areas.tolist() == [7, 48]
    assert sample.boxes[1].tolist() == [1, 2, 9, 8]


def test_captions_and_keypoints_are_passed_over(files, objects):
    files.image("val2017/a.jpg")
    path = files.coco("annotations/instances_val2017.json", {1: "a.jpg"}, {1: "cat"}, [(1, 1, {})])
    files.coco("annotations/a_keypoints_val2017.json", {1: "a.jpg"}, {1: "person"}, [(1, 1, {})])
    files.json("annotations/words.json", {"images": [{"id": 1}], "annotations": [{"image_id": 1, "caption": "x"}]})
    for data in (files.root, path):
        assert objects(load_dataset(data, "val2017")) == {"val2017/a.jpg": [("cat", *BOX)]}


def test_images_in_another_folder(files):
    image = files.image("elsewhere/a.jpg")
    path = files.coco("labels/x.json", {1: "D:\\photos\\a.jpg"}, {1: "cat"}, [(1, 1, {})])
    with pytest.raises(RcnnError, match="--images"):
        load_dataset(path)
    assert load_dataset(path, images=image.parent)[0].path == image


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        ((1, 5, {}), "unknown category_id 5"),
        ((1, 1, {"bbox": [1, 2, 3]}), "3 numbers"),
        ((1, 1, {"bbox": [1, 2, "nan", 4]}), "not a number"),
        ((1, 1, {"bbox": None}), "neither a bbox nor a polygon"),
        ((1, 1, {"bbox": [1, 2, "wide", 4]}), r"bbox\[2\]"),
        ((1, 1, {"bbox": [0.6, 0.6, 0.7, 0.7]}), "in pixels"),
    ],
)
def test_faults_are_named(files, annotation, cause):
    with pytest.raises(RcnnError, match=f"x.json.*{cause}"):
        load_dataset(files.coco("x.json", {1: "a.jpg"}, {1: "cat"}, [annotation]), need_images=False)


def test_an_empty_file_is_named(files):
    files.text("val.json", "")
    with pytest.raises(RcnnError, match=r"empty.*val\.json"):
        load_dataset(files.root)
    files.coco("train.json", {1: "a.jpg"}, {1: "cat"}, [(1, 1, {})])
    with pytest.raises(RcnnError, match=r"val\.json"):
        load_dataset(files.root, need_images=False)


def test_another_encoding_is_named(files):
    files.path("x.json").write_text('{"images": [{"id": 1}]}', "utf-16")
    with pytest.raises(RcnnError, match=r"x\.json.*UTF-8"):
        load_dataset(files.root)


def test_deep_nesting_is_refused(files):
    with pytest.raises(RcnnError, match=r"x\.json"):
        load_dataset(files.text("x.json", '{"info": ' + "[" * 100_000))
