"""Files past the limits are refused by name, in one process whose memory is capped."""

import io
import json
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from PIL import Image

from classic_rcnn.data import limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a memory cap that the system enforces")

READ_EACH = """
import json, pathlib, resource, sys
from classic_rcnn.data.images import load_image
from classic_rcnn.data.loading import read_collection

in_use = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 200 * 2**20,) * 2)
outcomes = {}
for folder in pathlib.Path(sys.argv[1]).iterdir():
    try:
        outcomes[folder.name] = repr(load_image(folder / "a.png").shape) + read_collection(folder).format
    except Exception as error:
        outcomes[folder.name] = f"{type(error).__name__}: {error}"
print(json.dumps(outcomes))
"""
HEADER = "filename,class,xmin,ymin,xmax,ymax,split\n"
ROW = "0 .5 .5 .2 .2\n"


def png_header(side):
    header = b"IHDR" + struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"


def png_with_huge_chunk():
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "PNG")
    start = file.getvalue().index(b"IDAT") - 4  # of the chunk's length
    return file.getvalue()[:start] + b"\xff" + file.getvalue()[start + 1 :]


def coco(classes, boxes):
    categories = ",".join(f'{{"id":{n},"name":"c{n}"}}' for n in range(classes))
    annotations = ",".join(['{"image_id":1,"category_id":0,"bbox":[1,1,4,4]}'] * boxes)
    return f'{{"images":[{{"id":1,"file_name":"a.png"}}],"categories":[{categories}],"annotations":[{annotations}]}}'


def ignored_regions():
    labels = [*range(2000), *["__ignore__"] * 2000]
    return json.dumps({"shapes": [{"label": label, "points": [[1, 1], [4, 4]]} for label in labels]})


def xml_bomb():
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    return f'<!DOCTYPE annotation [<!ENTITY e0 "ha">{entities}]><annotation>&e12;</annotation>'


def yaml_bomb():
    levels = "".join(f"e{n + 1}: &e{n + 1} [{f'*e{n},' * 10}]\n" for n in range(12))
    return f"e0: &e0 ha\n{levels}names: *e12"


#: A file's name; what makes its content, or its start and its size; and the cause that the message gives.
CASES = {
    "pixels": ("a.png", lambda: png_header(13_000), "160,000,000 pixels"),
    "many more pixels": ("a.png", lambda: png_header(100_000), "160,000,000 pixels"),
    "PNG chunk": ("a.png", png_with_huge_chunk, "damaged"),
    "JSON size": ("x.json", ('{"images": [{', limits.MAX_JSON_BYTES + 1), "2,000 MB"),
    "XML size": ("a.xml", ("<annotation>", limits.MAX_FILE_BYTES + 1), "250 MB"),
    "CSV size": ("x.csv", (HEADER, limits.MAX_FILE_BYTES + 1), "250 MB"),
    "YAML size": ("x.yaml", ("names: [", limits.MAX_YAML_BYTES + 1), "1 MB"),
    "JSON depth": ("x.json", lambda: '{"images": [{"x":' + "[" * 10**6, "nested"),
    "XML depth": ("a.xml", lambda: "<annotation>" + "<a>" * 10**6, "100 levels"),
    "YAML depth": ("x.yaml", lambda: "names:\n" + "- " * 10**5, "100 levels"),
    "XML elements": ("a.xml", lambda: "<annotation>" + "<a/>" * limits.MAX_ITEMS, "5,000,000 elements"),
    "lines": ("x.csv", lambda: HEADER + "a\n" * limits.MAX_ITEMS, "5,000,000 lines"),
    "row length": ("a.txt", lambda: "0" + " .5" * 10**6, "1,000,000 characters"),
    "XML entities": ("a.xml", xml_bomb, "entities are not expanded"),
    "XML external entity": (
        "a.xml",
        lambda: '<!DOCTYPE a [<!ENTITY e SYSTEM "a.png">]><annotation>&e;</annotation>',
        "entities are not expanded",
    ),
    "YAML aliases": ("x.yaml", yaml_bomb, "100 aliases"),
    "COCO boxes": ("x.json", lambda: coco(1, limits.MAX_BOXES_PER_IMAGE + 1), "100,000 boxes"),
    "YOLO boxes": ("a.txt", lambda: ROW * (limits.MAX_BOXES_PER_IMAGE + 1), "100,000 boxes"),
    "ignored regions": ("a.json", ignored_regions, "100,000 boxes"),
    "classes": ("x.json", lambda: coco(limits.MAX_CLASSES + 1, 1), "10,000 classes"),
    "splits": ("x.csv", lambda: HEADER + "".join(f"a.png,c,1,1,4,4,s{n}\n" for n in range(1001)), "1,000 splits"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    root = tmp_path_factory.mktemp("limits")
    for case, (name, content, _) in CASES.items():
        path = root / case / name
        path.parent.mkdir()
        Image.new("RGB", (8, 8)).save(path.with_name("a.png"))
        start, size = (content(), None) if callable(content) else content
        with path.open("wb") as file:
            file.write(start.encode() if isinstance(start, str) else start)
            file.truncate(size)  # a hole, which takes no disk
    run = subprocess.run([sys.executable, "-c", READ_EACH, root], capture_output=True, check=True, timeout=300)
    for path in root.glob("*/*"):
        path.unlink()
    return json.loads(run.stdout)


@pytest.mark.parametrize("case", CASES)
def test_a_file_past_a_limit_is_refused(outcomes, case):
    name, _, cause = CASES[case]
    assert outcomes[case].startswith("RcnnError") and name in outcomes[case] and cause in outcomes[case]


def test_the_readers_limits_are_documented():
    page = (Path(__file__).parents[2] / "docs" / "data.md").read_text(encoding="utf-8")
    for name, value in vars(limits).items():
        if name.startswith("MAX_"):
            assert (f"| {value // 10**6:,} MB" if name.endswith("BYTES") else f"| {value:,}") in page, name
