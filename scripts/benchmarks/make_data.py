"""Make the two stress sets from a labelled data set. ``rcnn train`` reads what this writes.

large-photos: 4000 x 3000 images, each with about 150 objects of 30 to 60 pixels. They are cut from the source's
images, training and test objects each from their own split, and blended into a mottled ground.

many-classes: the source's images, with each class divided at random, to make 200 classes in all. Those cannot be told
apart, so this is a hard case for mining and says nothing about accuracy.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from classic_rcnn import Dataset
from classic_rcnn.boxes import iou, sizes
from classic_rcnn.data.export import export_labels
from classic_rcnn.runs.source import Source

WIDTH, HEIGHT, OBJECTS = 4000, 3000, 150


def large_photo(data: Dataset, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, list[int]]:
    ground = np.median(data[rng.integers(len(data))].image().reshape(-1, 3), axis=0)
    mottling = cv2.resize(
        rng.normal(0, 7, (150, 200, 3)).astype(np.float32), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC
    )
    canvas = mottling + ground.astype(np.float32) + 3 * rng.standard_normal((HEIGHT, WIDTH, 1), np.float32)
    boxes, labels = np.zeros((0, 4), np.float32), []
    while len(boxes) < OBJECTS:
        sample = data[rng.integers(len(data))]
        if len(sample.boxes) == 0:
            continue
        chosen = rng.integers(len(sample.boxes))
        x1, y1, x2, y2 = sample.boxes[chosen].astype(int)
        shape = sizes(sample.boxes)[chosen]
        width, height = np.rint(shape / shape.max() * rng.uniform(30, 60)).astype(int)
        x, y = rng.integers(WIDTH - width), rng.integers(HEIGHT - height)
        box = np.array([[x, y, x + width, y + height]], np.float32)
        if min(width, height) < 30 or iou(box, boxes).max(initial=0) > 0.1:
            continue
        piece = cv2.resize(sample.image()[y1:y2, x1:x2], (width, height), interpolation=cv2.INTER_AREA)
        radius = np.hypot(*np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)))
        opacity = np.clip((1.15 - radius) / 0.2, 0, 1)[:, :, None]
        canvas[y : y + height, x : x + width] += opacity * (piece - canvas[y : y + height, x : x + width])
        boxes, labels = np.vstack([boxes, box]), [*labels, sample.labels[chosen]]
    return canvas.clip(0, 255).astype(np.uint8), boxes, labels


def large_photos(data: Dataset, count: int, rng: np.random.Generator) -> Dataset:
    made = Dataset.from_arrays(*zip(*(large_photo(data, rng) for _ in range(count)), strict=True), data.classes)
    return replace(made, samples=[replace(sample, name=f"{sample.digest[:8]}.jpg") for sample in made])


def many_classes(data: Dataset, count: int, rng: np.random.Generator) -> Dataset:
    parts = -(-200 // len(data.classes))
    names = [f"{name}-{part}" for name in data.classes for part in range(parts)]
    samples = [
        replace(s, labels=s.labels * parts + rng.integers(parts, size=len(s.labels))) for s in data.samples[:count]
    ]
    return Dataset(names, samples, list(range(1, len(names) + 1)))


def main() -> None:
    makers = {"large-photos": large_photos, "many-classes": many_classes}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=makers)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--train", type=int, required=True, help="images")
    parser.add_argument("--test", type=int, required=True, help="images")
    args = parser.parse_args()

    splits, rng = Source.of(args.data).splits(), np.random.default_rng(0)
    for name, data, count in [("train", splits.train, args.train), ("test", splits.test, args.test)]:
        export_labels(makers[args.kind](data, count, rng), "voc", args.out / name)


if __name__ == "__main__":
    main()
