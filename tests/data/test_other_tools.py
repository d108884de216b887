"""What other tools export: turned boxes, Label Studio, Darknet's lists, and formats that are not read."""

import pytest

from classic_rcnn.data import limits
from classic_rcnn.data.loading import load_dataset, read_collection
from classic_rcnn.errors import RcnnError

ROW = "0 0.25 0.5 0.3 0.5\n"
CAT = ("cat", 10, 20, 40, 60)
UPRIGHT = ("cat", 35, 20, 45, 60)  # the box 20 35 60 45, turned by a right angle
SIZE = {"original_width": 100, "original_height": 80}
RECTANGLE = {"x": 10, "y": 25, "width": 30, "height": 50, "rectanglelabels": ["cat"]}
FLAT = "<bndbox><xmin>20</xmin><ymin>35</ymin><xmax>60</xmax><ymax>45</ymax></bndbox>"


@pytest.mark.parametrize(
    "shape",
    [
        FLAT + "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>",
        "<robndbox><cx>40</cx><cy>40</cy><w>40</w><h>10</h><angle>1.570796</angle></robndbox>",
        "<polygon><pt><x>35</x><y>20</y></pt><pt><x>45</x><y>30</y></pt><pt><x>40</x><y>60</y></pt></polygon>",
        "<polygon><pt><x>20</x><y>35</y></pt><pt><x>60</x><y>45</y></pt></polygon><attributes>rotation=90</attributes>",
    ],
)
def test_turned_boxes_and_polygons_in_xml(files, objects, shape):
    files.image("a.png")
    deleted = f"<object><name>cat</name><deleted>1</deleted>{FLAT}</object>"
    files.text("a.xml", f"<annotation><object><name>cat</name>{shape}</object>{deleted}</annotation>")
    assert objects(load_dataset(files.root)) == {"a.png": [UPRIGHT]}


def test_turned_boxes_and_empty_ones_in_coco(files, objects):
    files.image("a.png")
    files.image("b.png")
    turned = {"bbox": [20, 35, 40, 10], "attributes": {"rotation": 270.0}}
    annotations = [(1, 1, turned), (1, 1, {"attributes": [3]}), (2, None, {"bbox": [], "segmentation": []})]
    files.coco("x.json", {1: "a.png", 2: "b.png"}, {1: "cat"}, annotations)
    assert objects(load_dataset(files.root)) == {"a.png": [UPRIGHT, CAT], "b.png": []}


def task(image, *values, **more):
    results = [{"id": value.pop("id", str(n)), "value": value, **SIZE} for n, value in enumerate(map(dict, values))]
    return {"data": {"photo": image}, "annotations": [{"result": results, "was_cancelled": False, **more}]}


def test_label_studio_json(files, objects):
    for name in ("a 1", "b", "skipped", "waiting"):
        files.image(f"{name}.png")
    shapes = [
        RECTANGLE,
        {"x": 45, "y": 25, "width": 40, "height": 12.5, "rotation": 90, "rectanglelabels": ["cat"]},
        {"points": [[10, 25], [40, 50], [20, 75]], "polygonlabels": ["cat"]},
        {"x": 25, "y": 50, "radiusX": 15, "radiusY": 25, "ellipselabels": ["cat"]},
        {"id": "pair", "x": 10, "y": 25, "width": 30, "height": 50},
        {"id": "pair", "labels": ["cat"]},
        {"x": 5, "y": 5, "width": 0.3, "keypointlabels": ["eye"]},
    ]
    tasks = [
        task("/data/local-files/?d=old%5Ca%201.png", *shapes),
        task("https://host/upload/1a2b3c4d-b.png?signature=a/b"),
        task("skipped.png", was_cancelled=True),
        {"data": {"photo": "waiting.png"}, "annotations": [], "predictions": task("", RECTANGLE)["annotations"]},
    ]
    files.json("project.json", tasks)
    collection = read_collection(files.root)
    assert objects(collection.dataset()) == {"a 1.png": [CAT, UPRIGHT, CAT, CAT, CAT], "b.png": []}
    assert "skipped: 1" in collection.problems[0] and "skipped.png, waiting.png" in collection.problems[1]


def test_label_studio_json_min(files, objects):
    files.image("a.png")
    path = files.json("x.json", [{"image": "/data/upload/1/1a2b3c4d-a.png", "box": [RECTANGLE | SIZE], "id": 1}])
    assert objects(load_dataset(path)) == {"a.png": [CAT]}
    files.json("x.json", [task("a.png", {"height": 3})])
    with pytest.raises(RcnnError, match=r"x\.json: task 1.*Label Studio.*no 'x'"):
        load_dataset(path)
    files.json("x.json", [task("a.png", RECTANGLE | {"y": "n/a"})])
    with pytest.raises(RcnnError, match="y is 'n/a', which is not a number"):
        load_dataset(path)


def test_label_studios_notes_are_no_coco_file(files, objects):
    files.image("images/a.png")
    files.text("labels/a.txt", ROW)
    files.text("classes.txt", "cat")
    files.json("notes.json", {"categories": [{"id": 0, "name": "cat"}], "info": {}})
    assert objects(load_dataset(files.root)) == {"images/a.png": [CAT]}


@pytest.mark.parametrize("lists", ["{}.txt", "data/{}.txt", "cfg/lists/cats_{}.txt"])
def test_darknets_lists_decide_wherever_they_lie(files, lists):
    files.text("data/obj.names", "cat")
    images = {"train": ["obj_train_data/a", "obj_train_data/empty"], "test": ["obj_train_data/b", "more/a"]}
    for split, names in images.items():
        files.text(lists.format(split), "".join(f"/content/darknet/data/{name}.png\n" for name in names))
        for name in names:
            files.image(f"data/{name}.png", (8, 8))
            if "empty" not in name:
                files.text(f"data/{name}.txt", ROW)
    for split, names in images.items():
        assert {sample.name for sample in load_dataset(files.root, split)} == {f"data/{name}.png" for name in names}


def test_a_yaml_split_may_list_images_and_the_rest_are_named(files):
    for stem in "ab":
        files.image(f"images/{stem}.jpg")
        files.text(f"labels/{stem}.txt", ROW)
    files.text("data.yaml", "train: [images/a.jpg]\nnames: [cat]")
    collection = read_collection(files.root)
    assert [sample.name for sample in collection.splits["train"]] == ["images/a.jpg"]
    assert "do not include, left out: 1 (labels/b.txt)" in collection.problems[0]


@pytest.mark.parametrize(
    ("rows", "order"),
    [
        ("0 0.9 0.25 0.5 0.3 0.5", "class confidence x y width height"),
        ("0 0.1 0.25 0.4 0.75\n0 0.7 0.6 0.9 0.8", "class xmin ymin xmax ymax"),
        ("0 0.1 0.05 0.3 0.5\n0 0.6 0.1 0.3 0.4", "class left top width height"),
        ("0.25 0.5 0.3 0.5 0", "x y width height class"),
    ],
)
def test_yolo_rows_in_another_order_are_refused(files, rows, order):
    files.image("a.png")
    files.text("a.txt", rows)
    with pytest.raises(RcnnError, match=f"order `{order}`"):
        load_dataset(files.root)


def test_yolo_boxes_that_truly_pass_the_edge_are_clipped(files):
    files.image("a.png")
    files.text("a.txt", "0 0.05 0.5 0.3 0.3\n0 0.95 0.5 0.3 0.3\n0 0.5 0.95 0.1 0.3")
    assert "clipped: 3" in read_collection(files.root).problems[0]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("image,label,x1,y1,x2,y2\na,cat,10,20,40,60\nb,No finding,,,,", CAT),
        ("image,label,x1,y1,x2,y2\na,cat,10,20,40,60\nb,NaN,NaN,NaN,NaN,NaN", CAT),
        ('image_id,width,height,bbox\na,100,80,"[10.0, 20, 30, 40]"\nb,100,80,[]', ("object", *CAT[1:])),
        ("image,xmin,ymin,xmax,ymax\na,10,20,40,60\nb,,,,", ("object", *CAT[1:])),
    ],
)
def test_tables_with_background_rows_or_no_class(files, objects, content, expected):
    files.image("a.png")
    files.image("b.png")
    files.text("x.csv", content)
    collection = read_collection(files.root)
    assert objects(collection.dataset()) == {"a.png": [expected], "b.png": []}
    assert (collection.classes, collection.problems) == ([expected[0]], [])


def test_a_bbox_column_that_may_hold_corners_is_refused(files):
    files.image("a.png")
    files.text("x.csv", "image,bbox\n" + "".join(f"a,{n}0 10 {n}9 19\n" for n in range(1, 7)))
    with pytest.raises(RcnnError, match="bbox column may hold two corners"):
        load_dataset(files.root)


def test_open_images_groups_are_crowds(files):
    files.image("a.png")
    rows = "".join(f"a,cat,0.1,0.5,0.1,0.5,{flag}\n" for flag in (0, 1, -1))
    files.text("x.csv", f"ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\n{rows}")
    assert load_dataset(files.root)[0].crowd.tolist() == [False, True, False]


def test_spaces_that_look_alike_make_one_class(files):
    for stem, label in enumerate(["tea\u00a0cup", "tea cup", "tea cup\u200b"]):
        files.labelled(stem, label=label)
    collection = read_collection(files.root)
    assert (collection.classes, collection.problems) == (["tea cup"], [])


def test_boxes_shrink_with_their_images_only_where_they_show_it(files, objects):
    stated = "<size><width>200</width><height>160</height></size>"
    files.image("a.png")
    files.voc("a.xml", ("cat", 21, 41, 80, 60), head=stated)
    assert objects(load_dataset(files.root)) == {"a.png": [("cat", 20, 40, 80, 60)]}
    files.image("b.png")
    files.voc("b.xml", ("cat", 21, 41, 80, 120), head=stated)
    assert objects(load_dataset(files.root)) == {"a.png": [("cat", 10, 20, 40, 30)], "b.png": [CAT]}


@pytest.mark.parametrize(
    ("name", "content", "format"),
    [
        ("x.json", '[{"image": "a.png", "annotations": [{"label": "cat", "coordinates": {"x": 1}}]}]', "Create ML"),
        ("x.json", '{"a.png9": {"regions": [{"shape_attributes": {"x": 1}}]}}', "VIA"),
        ("x.csv", 'filename,region_shape_attributes\na.png,"{""name"":""rect"",""x"":1,""y"":1}"', "VIA"),
        ("x.json", '{"categories": {}, "items": [{"annotations": [{"label_id": 0}]}]}', "Datumaro"),
        ("x.json", '[{"image_id": 1, "bbox": [1, 1, 4, 4], "score": 1}]', "COCO results"),
        ("a.txt", "Car 0.00 0 -1.5 10 20 40 60 0 0 0 0 0 0 0\n", "KITTI"),
        ("a.txt", "10 20 40 20 40 60 10 60 plane 0\n", "DOTA"),
        ("gt.txt", "1,1,10,20,30,40,1,1,1\n", "MOT"),
        ("metadata.jsonl", '{"file_name": "a.png"}', "Hugging Face"),
        ("export.zip", "PK", "unpack"),
    ],
)
def test_a_format_that_is_not_read_is_named(files, name, content, format):
    files.image("other/a.png")
    path = files.text(f"other/{name}", content)
    for data in (path, files.root):
        with pytest.raises(RcnnError, match=f"{format}.*{name}"):
            load_dataset(data)
    files.labelled("mine/b")
    collection = read_collection(files.root)
    assert len(collection.dataset()) == 1 and format in collection.notes[0] and name in collection.notes[0]


@pytest.mark.parametrize(
    ("name", "start", "box"),
    [
        ("x.json", '{"annotations": [', '{"image_id": 1},'),
        ("a.json", '{"shapes": [', '{"points": []},'),
        ("x.csv", "image,x1,y1,x2,y2\n", "a,1,1,4,4\n"),
    ],
)
def test_too_many_boxes_are_refused_before_the_damaged_end_is_parsed(files, name, start, box):
    files.text(name, start + box * (limits.MAX_BOXES_PER_IMAGE + 1) + "?," * 9)
    with pytest.raises(RcnnError, match=f"{name}.*100,000 boxes"):
        load_dataset(files.root)
