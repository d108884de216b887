import json
import zlib

import numpy as np
import pytest
from PIL import Image


class Files:
    """Writes small images and label files under one folder."""

    def __init__(self, root):
        self.root = root

    def path(self, name):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def text(self, name, content):
        self.path(name).write_bytes(content.encode())
        return self.root / name

    def json(self, name, content):
        return self.text(name, json.dumps(content))

    def image(self, name, size=(100, 80), orientation=None):
        """Noise that differs from name to name."""
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        image = Image.fromarray(rng.integers(0, 256, (size[1], size[0], 3), dtype=np.uint8))
        exif = Image.Exif()
        if orientation:
            exif[0x0112] = orientation
        image.save(self.path(name), exif=exif)
        return self.root / name

    def voc(self, name, *objects, head=""):
        """Each object is ``(class, xmin, ymin, xmax, ymax)``, and optionally more XML."""
        body = "".join(
            f"<object><name>{label}</name>{''.join(more)}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
            f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
            for label, x1, y1, x2, y2, *more in objects
        )
        return self.text(name, f"<annotation>{head}{body}</annotation>")

    def labelled(self, *stems, label="cat"):
        """An image and a VOC file with one box for each stem."""
        for stem in stems:
            self.image(f"{stem}.png", (24, 16))
            self.voc(f"{stem}.xml", (label, 3, 3, 12, 12))

    def coco(self, name, images, categories, annotations):
        """``images`` and ``categories`` map ids to names; an annotation is two ids and more fields."""
        return self.json(
            name,
            {
                "images": [{"id": i, "file_name": n, "width": 100, "height": 80} for i, n in images.items()],
                "categories": [{"id": i, "name": n, "supercategory": "things"} for i, n in categories.items()],
                "annotations": [
                    {"id": 0, "image_id": image, "category_id": category, "bbox": [10, 20, 30, 40], **more}
                    for image, category, more in annotations
                ],
            },
        )


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path / "my däta")


@pytest.fixture
def objects():
    """A function from a data set to ``{image name: [(class, x1, y1, x2, y2), ...]}``."""

    def describe(dataset):
        return {
            sample.name: [
                (dataset.classes[label], *(round(value, 2) for value in box))
                for label, box in zip(sample.labels, sample.boxes.tolist(), strict=True)
            ]
            for sample in dataset
        }

    return describe
