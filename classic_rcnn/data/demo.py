"""A small generated data set of coloured shapes, in the PASCAL VOC layout."""

import colorsys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image, ImageDraw

from classic_rcnn.boxes import as_boxes, intersection
from classic_rcnn.files import atomic_path, write_file

CLASSES = ("circle", "square", "triangle")
SPLITS = {"train": 60, "val": 20}
WIDTH, HEIGHT = 256, 192
_SIDES = (40, 90)
_GAP = 4  # pixels kept free around each shape
_ZOOM = 2  # images are drawn this much larger and then shrunk, which smooths their edges

_Shape = tuple[str, np.ndarray]  # a class name and its box


def write_demo_data(folder: Path, seed: int = 0) -> Path:
    """Write the data set into ``folder``, and return the folder. One seed always gives the same files."""
    rng = np.random.default_rng(seed)
    for split, count in SPLITS.items():
        names = [f"{split}_{number:03d}" for number in range(count)]
        for name in names:
            shapes = _place_shapes(rng)
            with atomic_path(folder / "JPEGImages" / f"{name}.jpg") as partial:
                _paint(shapes, rng).save(partial, quality=92, subsampling=0)
            write_file(folder / "Annotations" / f"{name}.xml", _annotation(name, shapes))
        write_file(folder / "ImageSets" / "Main" / f"{split}.txt", "\n".join(names) + "\n")
    return folder


def _place_shapes(rng: np.random.Generator) -> list[_Shape]:
    """One to three shapes that touch neither each other nor the border."""
    wanted = rng.integers(1, 4)
    boxes: list[np.ndarray] = []
    for _ in range(100):  # large shapes may leave no room for another
        side = rng.integers(*_SIDES, endpoint=True)
        corner = rng.integers(_GAP, np.array([WIDTH, HEIGHT]) - side - _GAP, endpoint=True)
        box = np.concatenate([corner, corner + side])
        with_gap = box + _GAP * np.array([-1, -1, 1, 1])
        if not intersection(with_gap[None], as_boxes(boxes)).any():
            boxes.append(box)
        if len(boxes) == wanted:
            break
    return [(CLASSES[rng.integers(len(CLASSES))], box) for box in boxes]


def _colour(rng: np.random.Generator, saturation: float, value: float) -> tuple[int, ...]:
    """A colour of random hue."""
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(rng.random(), saturation, value))


def _paint(shapes: list[_Shape], rng: np.random.Generator) -> Image.Image:
    """Shapes on a pale wash of colour, among specks and strokes, under a fine grain."""
    size = (WIDTH * _ZOOM, HEIGHT * _ZOOM)
    wash = np.array([[_colour(rng, 0.13, 0.93) for _ in range(4)] for _ in range(3)], np.uint8)
    canvas = Image.fromarray(wash).resize(size, Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(canvas)

    for x, y in rng.uniform(0, size, (8, 2)):
        draw.circle((x, y), rng.uniform(1.5, 4) * _ZOOM, fill=_colour(rng, 0.3, 0.8))
    for start in rng.uniform(0, size, (4, 2)):
        end = start + rng.uniform(-22, 22, 2) * _ZOOM
        draw.line([*start, *end], fill=_colour(rng, 0.25, 0.75), width=2 * _ZOOM)

    for name, box in shapes:
        left, top, right, bottom = (box * _ZOOM - [0, 0, 1, 1]).tolist()  # PIL includes the far corner
        fill = _colour(rng, rng.uniform(0.55, 0.8), rng.uniform(0.65, 0.9))
        if name == "circle":
            draw.ellipse((left, top, right, bottom), fill)
        elif name == "square":
            draw.rectangle((left, top, right, bottom), fill)
        else:
            draw.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], fill)

    grain = rng.integers(-4, 5, (HEIGHT, WIDTH, 1), np.int16)
    return Image.fromarray((np.asarray(canvas.reduce(_ZOOM)) + grain).clip(0, 255).astype(np.uint8))


def _annotation(name: str, shapes: list[_Shape]) -> str:
    """VOC's XML, whose minima count from 1."""

    def add(parent: ElementTree.Element, tag: str, **fields: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for key, value in fields.items():
            ElementTree.SubElement(element, key).text = str(value)
        return element

    root = ElementTree.Element("annotation")
    ElementTree.SubElement(root, "filename").text = f"{name}.jpg"
    add(root, "size", width=WIDTH, height=HEIGHT, depth=3)
    for shape, (x1, y1, x2, y2) in shapes:
        add(add(root, "object", name=shape, difficult=0), "bndbox", xmin=x1 + 1, ymin=y1 + 1, xmax=x2, ymax=y2)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"
