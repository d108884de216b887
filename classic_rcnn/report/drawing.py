"""Boxes and labels drawn on images, and contact sheets. Every function returns a new RGB uint8 array."""

import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from classic_rcnn.boxes import area, as_boxes, clip, intersection, sizes
from classic_rcnn.data.dataset import Sample
from classic_rcnn.detections import Detections
from classic_rcnn.errors import RcnnError
from classic_rcnn.files import atomic_path
from classic_rcnn.report.lettering import can_draw, draw_text, text_width

Colour = tuple[int, int, int]

_PALETTE: list[Colour] = [
    (37, 110, 235), (249, 125, 22), (22, 170, 84), (226, 40, 60), (150, 75, 235),
    (8, 180, 205), (236, 80, 165), (235, 185, 10), (140, 85, 45), (135, 200, 25),
    (35, 50, 140), (255, 150, 130), (15, 115, 105), (145, 20, 65), (190, 155, 250),
    (105, 185, 255), (205, 30, 215), (120, 120, 20), (70, 220, 170), (100, 116, 139),
]  # fmt: skip
_WHITE, _BLACK, _INK = (255, 255, 255), (0, 0, 0), (24, 30, 42)
_MIN_FONT = 11  # pixels; smaller text cannot be read
_MAX_TAG_SHARE = 0.12  # of the image: more tags would hide what they name
_MAX_HIDDEN_SHARE = 0.05  # of any one box
_MAX_TAGS = 300  # each is tried against every box, so thousands would be slow


def class_colour(label: int) -> Colour:
    """The colour of a class, the same in every picture. The colours repeat after twenty."""
    return _PALETTE[label % len(_PALETTE)]


def class_tag(label: int, classes: Sequence[str]) -> str:
    """A class's name; or, where no font on this machine has its letters, its number from 1, as in "#3"."""
    return classes[label] if can_draw(classes[label]) else f"#{label + 1}"


def draw_detections(image: np.ndarray, detections: Detections, classes: Sequence[str]) -> np.ndarray:
    """Draw each detection in its class's colour, tagged "name 0.93". Sizes are as in :func:`draw_boxes`.

    The best of each class is always tagged, which tells the colours apart. The rest are tagged by score, where a tag
    hides no object.
    """
    found = detections.select(np.argsort(-detections.scores, kind="stable"))
    return _draw_by_class(image, found.boxes, found.labels, classes, [f" {score:.2f}" for score in found.scores])


def draw_labels(image: np.ndarray, sample: Sample, classes: Sequence[str]) -> np.ndarray:
    """Draw a sample's objects as :func:`draw_detections` would. ``image`` is the sample's, at any scale."""
    remarks = np.select([sample.crowd, sample.difficult], [" (crowd)", " (difficult)"], "").tolist()
    zoom = np.divide(image.shape[1::-1], (sample.width, sample.height))
    return _draw_by_class(image, sample.boxes * np.tile(zoom, 2), sample.labels, classes, remarks)


def draw_boxes(
    image: np.ndarray, boxes: np.ndarray, colour: Colour | None = None, labels: Sequence[str] | None = None
) -> np.ndarray:
    """Draw boxes in one colour, or in varied ones, each with an optional text. Earlier boxes lie on top.

    The picture has the image's size, unless that could hold no tag (under 64 pixels long or 16 across):
    such an image is enlarged. A tag that would cover an earlier tag, or hide a box, is left out; the first never is.
    """
    colours = [colour or class_colour(index) for index in range(len(boxes))]
    return _draw(image, as_boxes(boxes), colours, () if labels is None else labels, essential=1)


def sheet(
    images: Sequence[np.ndarray],
    captions: Sequence[str] | None = None,
    columns: int | None = None,
    cell: int | tuple[int, int] | None = None,
) -> np.ndarray:
    """Lay images out in a grid, each fitted to a cell with its aspect kept.

    ``cell`` is a side or ``(width, height)``. By default it is the median image's, 128 to 480 pixels long.
    """
    if len(images) == 0:
        return np.full((32, 32, 3), 255, np.uint8)
    if cell is None:
        typical = np.median([image.shape[1::-1] for image in images], axis=0)
        fitted = np.ceil(typical * np.clip(typical.max(), 128, 480) / typical.max())
        cell = (int(fitted[0]), int(fitted[1]))
    width, height = (cell, cell) if isinstance(cell, int) else cell
    columns = columns or math.ceil(math.sqrt(len(images)))
    gap, font_size = 8, min(max(width // 20, _MIN_FONT), 16)
    step_x, step_y = width + gap, height + gap + (0 if captions is None else round(1.5 * font_size))

    rows = math.ceil(len(images) / columns)
    page = Image.new("RGB", (gap + columns * step_x, gap + rows * step_y), _WHITE)
    draw = ImageDraw.Draw(page)
    for index, image in enumerate(images):
        x, y = gap + index % columns * step_x, gap + index // columns * step_y
        scale = min(width / image.shape[1], height / image.shape[0])
        size = max(round(image.shape[1] * scale), 1), max(round(image.shape[0] * scale), 1)
        tile = Image.fromarray(image).resize(size, Image.Resampling.BICUBIC)
        page.paste(tile, (x + (width - tile.width) // 2, y + (height - tile.height) // 2))
        if captions is not None:
            caption = _shorten(captions[index], font_size, width)
            start = x + (width - text_width(caption, font_size)) / 2
            draw_text(draw, start, y + height + font_size + 2, caption, font_size, _INK)
    return np.array(page)


def save_image(path: Path, image: np.ndarray) -> None:
    """Write an image atomically, in the format that the suffix names."""
    if Image.registered_extensions().get(path.suffix.lower()) not in Image.SAVE:
        raise RcnnError(f"{path}: cannot write a picture with this suffix; use .png or .jpg")
    with atomic_path(path) as partial:
        Image.fromarray(image).save(partial, quality=92)


def _draw_by_class(
    image: np.ndarray, boxes: np.ndarray, labels: np.ndarray, classes: Sequence[str], remarks: Sequence[str]
) -> np.ndarray:
    leaders = np.isin(np.arange(len(labels)), np.unique(labels, return_index=True)[1])
    order = np.argsort(~leaders, kind="stable")
    texts = [class_tag(labels[row], classes) + remarks[row] for row in order]
    return _draw(image, boxes[order], [class_colour(label) for label in labels[order]], texts, int(leaders.sum()))


def _draw(
    image: np.ndarray, boxes: np.ndarray, colours: list[Colour], texts: Sequence[str], essential: int
) -> np.ndarray:
    """The first ``essential`` texts are drawn even where they hide part of a box."""
    short, long = sorted(image.shape[:2])
    zoom = math.ceil(256 / long) if long < 64 else math.ceil(16 / short)
    canvas = image.repeat(zoom, axis=0).repeat(zoom, axis=1) if zoom > 1 else image.copy()
    if len(boxes) == 0:
        return canvas
    height, width = canvas.shape[:2]
    boxes = clip(boxes * zoom, width, height)

    # Text and lines grow with the image, and shrink by up to half among small boxes.
    usual = math.sqrt(width * height) / 29
    font_size = max(round(np.clip(np.median(sizes(boxes)) / 4, usual / 2, usual)), _MIN_FONT)
    thickness = round(font_size / 5.5)
    corners = boxes.round().astype(int).tolist()
    # Each line gets a black or white rim, so that it shows on a background of its own colour.
    rims = [_BLACK if _brightness(colour) > 70 else _WHITE for colour in colours]
    for inks, insets in ((rims, range(-max(thickness // 3, 1), 0)), (colours, range(thickness))):
        for (x1, y1, x2, y2), ink in zip(corners[::-1], inks[::-1], strict=True):
            for inset in insets:
                cv2.rectangle(canvas, (x1 + inset, y1 + inset), (x2 - 1 - inset, y2 - 1 - inset), ink)

    covered = np.zeros((height, width), bool)
    room = max(_MAX_TAG_SHARE * width * height, 64**2)
    areas, hidden = np.maximum(area(boxes), 1), np.zeros(len(boxes))
    for index, (box, colour, text) in enumerate(zip(corners, colours, texts[:_MAX_TAGS], strict=False)):
        if not text or (room <= 0 and index >= essential):
            continue
        tag = _tag(text, colour, font_size)
        tag = (np.rot90(tag) if width < tag.shape[1] <= height else tag)[:height, :width]  # turned, on a tall strip
        places = _free_places(covered, tag, box)
        shares = intersection(as_boxes(places), boxes) / areas
        # The share that would then be hidden of the box that each place harms most.
        harm = np.where(shares > 0, hidden + shares, 0).max(axis=1)
        if places and (index < essential or harm.min() <= _MAX_HIDDEN_SHARE):
            x1, y1, x2, y2 = places[harm.argmin()]
            canvas[y1:y2, x1:x2], covered[y1:y2, x1:x2] = tag, True
            hidden += shares[harm.argmin()]
            room -= (x2 - x1) * (y2 - y1)
    return canvas


def _free_places(covered: np.ndarray, tag: np.ndarray, box: list[int]) -> list[tuple[int, int, int, int]]:
    """The places along a box's top and bottom edges, the usual one first, where a tag would cover no other tag."""
    (height, width), (tall, wide), (x1, y1, x2, y2) = covered.shape, tag.shape[:2], box
    xs = [min(max(x, 0), width - wide) for x in (x1, x2 - wide)]
    ys = [min(max(y, 0), height - tall) for y in (y1 - tall, y1, y2, y2 - tall)]
    return [(x, y, x + wide, y + tall) for y in ys for x in xs if not covered[y : y + tall, x : x + wide].any()]


@lru_cache(maxsize=256)  # the frames of a video repeat the same few tags
def _tag(text: str, colour: Colour, size: int) -> np.ndarray:
    text = " ".join(text.split())
    tag = Image.new("RGB", (round(text_width(text, size) + size / 2), round(1.3 * size)), colour)
    draw_text(ImageDraw.Draw(tag), size // 4, size, text, size, _INK if _brightness(colour) > 140 else _WHITE)
    return np.asarray(tag)


def _brightness(colour: Colour) -> float:
    return 0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2]


def _shorten(text: str, size: int, width: int) -> str:
    """``text`` on one line, cut with an ellipsis if it is wider than ``width``."""
    text = " ".join(text.split())
    while len(text) > 1 and text_width(text, size) > width:
        text = text[:-2] + "…"
    return text
