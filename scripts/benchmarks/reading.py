"""Time `rcnn check` on made-up COCO annotations of several sizes, apart from opening the images.

The images are empty files, so they are listed and matched with their labels, and their decoders are stubbed out.
Each size runs in a fresh process. Peak memory is read from the operating system, so this runs on Linux and macOS.
"""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path

from commands import measure
from timing import print_machine

BOXES_PER_IMAGE = 7
CLASSES = 80
CHECK = """
from classic_rcnn.cli.main import main
from classic_rcnn.data import images

images.read_header = lambda path: images.Header((640, 480), 1)
images.verify_image = lambda path: None
main()
"""


def annotation(number: int, image: int, rng: random.Random) -> dict:
    """An object with the fields of COCO's own, its outline included."""
    x, y, width, height = (round(rng.uniform(4, 240), 2) for _ in range(4))
    outline = [x, y, round(x + width, 2), y, x, round(y + height, 2)] * 8
    return {
        "segmentation": [outline],
        "area": round(width * height / 2, 2),
        "iscrowd": int(rng.random() < 0.01),
        "image_id": image,
        "bbox": [x, y, width, height],
        "category_id": rng.randint(1, CLASSES),
        "id": number,
    }


def write_data(folder: Path, count: int) -> None:
    """Annotations are written one by one: a child's peak memory starts at its parent's size."""
    rng = random.Random(0)
    (folder / "train2017").mkdir()
    images = [{"id": n, "file_name": f"{n:012}.jpg", "width": 640, "height": 480} for n in range(count)]
    for image in images:
        (folder / "train2017" / image["file_name"]).touch()
    categories = [{"id": n, "name": f"class {n}"} for n in range(1, CLASSES + 1)]
    with (folder / "instances_train2017.json").open("w", encoding="utf-8") as file:
        file.write(f'{{"images": {json.dumps(images)}, "categories": {json.dumps(categories)}, "annotations": [')
        for number in range(BOXES_PER_IMAGE * count):
            file.write("," * bool(number) + json.dumps(annotation(number, rng.randrange(count), rng)))
        file.write("]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 30_000, 100_000], help="the sizes")
    args = parser.parse_args()

    print_machine()
    for count in args.images:
        with tempfile.TemporaryDirectory() as folder:
            write_data(Path(folder), count)
            seconds, peak = measure([sys.executable, "-c", CHECK, "check", folder])
        print(f"{count:9,} images {BOXES_PER_IMAGE * count:9,} boxes {seconds:6.1f} s {peak:5.2f} GB", flush=True)


if __name__ == "__main__":
    main()
