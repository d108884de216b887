"""LabelMe and CVAT."""

from classic_rcnn.data.checks import summarise
from classic_rcnn.data.loading import load_dataset, read_collection


def labelme(files, *shapes):
    files.image("a.jpg")
    keys = ("label", "shape_type", "points", "group_id")
    files.json("a.json", {"imagePath": "..\\old.jpg", "shapes": [dict(zip(keys, s, strict=False)) for s in shapes]})
    return read_collection(files.root)


def test_labelme_shapes(files, objects):
    collection = labelme(
        files,
        ("box", "rectangle", [[40, 20], [10, 60]]),
        ("ball", "circle", [[50, 40], [53, 44]]),
        ("cat", "polygon", [[1, 2], [9, 2], [5, 8]], 0),
        ("cat", "polygon", [[20, 20], [30, 20], [25, 35]], 0),
        ("eye", "point", [[3, 3]]),
        ("edge", "line", [[3, 3], [9, 9]]),
    )
    assert objects(collection.dataset()) == {
        "a.jpg": [("box", 10, 20, 40, 60), ("ball", 45, 35, 55, 45), ("cat", 1, 2, 30, 35)]
    }
    assert collection.problems == ["points and lines, skipped: 2 (a.json)"]


def test_labelme_ignored_regions_are_crowds_of_every_class(files):
    corners = [[1, 1], [9, 9]]
    collection = labelme(files, *[(label, "rectangle", corners) for label in ("cat", "__ignore__", "dog")])
    [sample] = collection.dataset()
    assert collection.classes == ["cat", "dog"]
    assert sample.labels[sample.crowd].tolist() == [0, 1]
    assert summarise(collection)["splits"]["all"]["boxes"] == 3


def test_cvat_images(files, objects):
    files.image("images/a.jpg")
    files.text(
        "annotations.xml",
        """<annotations><image name="a.jpg" width="100" height="80" subset="Validation">
        <box label="turned" xtl="30" ytl="30" xbr="70" ybr="50" rotation="90"/>
        <box label="diamond" xtl="40" ytl="30" xbr="60" ybr="50" rotation="45"/>
        <polygon label="cat" points="1,2;9,2;5,8"/>
        <ellipse label="egg" cx="50" cy="40" rx="10" ry="5"/>
        <polyline label="edge" points="1,2;9,2"/><tag label="sunny"/>
        </image></annotations>""",
    )
    assert objects(load_dataset(files.root, "val"))["images/a.jpg"] == [
        ("turned", 40, 20, 60, 60),
        ("diamond", 35.86, 25.86, 64.14, 54.14),
        ("cat", 1, 2, 9, 8),
        ("egg", 40, 35, 60, 45),
    ]


def test_cvat_tracks(files, objects):
    for frame in range(3):
        files.image(f"frame_{frame:06}.PNG")
    box = '<box frame="{}" outside="{}" xtl="1" ytl="2" xbr="3" ybr="4"/>'
    files.text("a.xml", f'<annotations><track label="car">{box.format(0, 0)}{box.format(1, 1)}</track></annotations>')
    assert list(objects(load_dataset(files.root)).values()) == [[("car", 1, 2, 3, 4)], [], []]
