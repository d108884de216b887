"""Boxes and labels drawn on images, and contact sheets. Every function returns a new RGB uint8 array."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from classic_rcnn.boxes import as_boxes, clip, sizes
from classic_rcnn.detections import Detections
from classic_rcnn.errors import RcnnError
from classic_rcnn.files import atomic_path

Colour = tuple[int, int, int]

_PALETTE: list[Colour] = [
    (37, 110, 235), (249, 125, 22), (22, 170, 84), (226, 40, 60), (150, 75, 235),
    (8, 180, 205), (236, 80, 165), (235, 185, 10), (140, 85, 45), (135, 200, 25),
    (35, 50, 140), (255, 150, 130), (15, 115, 105), (145, 20, 65), (190, 155, 250),
    (105, 185, 255), (205, 30, 215), (120, 120, 20), (70, 220, 170), (100, 116, 139),
]  # fmt: skip
_WHITE, _INK = (255, 255, 255), (24, 30, 42)
_MIN_FONT = 11  # pixels; smaller text cannot be read
_MAX_TAG_SHARE = 0.12  # of the image: more tags would hide what they name


def class_colour(label: int) -> Colour:
    """The colour of a class, the same in every picture. The colours repeat after twenty."""
    return _PALETTE[label % len(_PALETTE)]


def can_draw(text: str) -> bool:
    """Whether the font has every letter. It draws the others, such as Chinese ones, as empty boxes."""
    font = _font(_MIN_FONT)
    missing = bytes(font.getmask("\uffff"))
    return all(letter.isascii() or bytes(font.getmask(letter)) != missing for letter in text)


def draw_detections(image: np.ndarray, detections: Detections, classes: Sequence[str]) -> np.ndarray:
    """Draw each detection in its class's colour, tagged "name 0.93". Sizes are as in :func:`draw_boxes`.

    Where tags compete for room, the best of each class comes first, and then the rest by score.
    """
    found = detections.select(np.argsort(-detections.scores, kind="stable"))
    leaders = np.isin(np.arange(len(found)), np.unique(found.labels, return_index=True)[1])
    found = found.select(np.argsort(~leaders, kind="stable"))
    texts = [f"{classes[label]} {score:.2f}" for label, score in zip(found.labels, found.scores, strict=True)]
    return _draw(image, found.boxes, [class_colour(label) for label in found.labels], texts)


def draw_boxes(
    image: np.ndarray, boxes: np.ndarray, colour: Colour | None = None, labels: Sequence[str] | None = None
) -> np.ndarray:
    """Draw boxes in one colour, or in varied ones, each with an optional text. Earlier boxes lie on top.

    The picture has the image's size, unless that could hold no tag (under 64 pixels long or 16 across):
    such an image is enlarged. A tag that would cover an earlier one is left out.
    """
    colours = [colour or class_colour(index) for index in range(len(boxes))]
    return _draw(image, as_boxes(boxes), colours, () if labels is None else labels)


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
    gap, font = 8, _font(min(max(width // 20, _MIN_FONT), 16))
    step_x, step_y = width + gap, height + gap + (0 if captions is None else round(1.5 * font.size))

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
            caption = _shorten(captions[index], font, width)
            draw.text((x + width / 2, y + height + 3), caption, _INK, font, anchor="ma")
    return np.array(page)


def save_image(path: Path, image: np.ndarray) -> None:
    """Write an image atomically, in the format that the suffix names."""
    if Image.registered_extensions().get(path.suffix.lower()) not in Image.SAVE:
        raise RcnnError(f"{path}: cannot write a picture with this suffix; use .png or .jpg")
    with atomic_path(path) as partial:
        Image.fromarray(image).save(partial, quality=92)


def _draw(image: np.ndarray, boxes: np.ndarray, colours: list[Colour], texts: Sequence[str]) -> np.ndarray:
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
    for (x1, y1, x2, y2), colour in zip(corners[::-1], colours[::-1], strict=True):
        for inset in range(thickness):
            cv2.rectangle(canvas, (x1 + inset, y1 + inset), (x2 - 1 - inset, y2 - 1 - inset), colour)

    covered = np.zeros((height, width), bool)
    room = max(_MAX_TAG_SHARE * width * height, 64**2)
    for box, colour, text in zip(corners, colours, texts, strict=False):
        if text and room > 0:
            room -= _place_tag(canvas, covered, _tag(text, colour, font_size), box)
    return canvas


def _place_tag(canvas: np.ndarray, covered: np.ndarray, tag: np.ndarray, box: list[int]) -> int:
    """Put a tag at the first free place along its box's top or bottom edge. Return the area that it took."""
    height, width = covered.shape
    if width < tag.shape[1] <= height:  # a tall strip of an image
        tag = np.rot90(tag)
    tag = tag[:height, :width]
    tall, wide = tag.shape[:2]
    x1, y1, _, y2 = box
    x = min(x1, width - wide)
    for wanted in (y1 - tall, y1, y2 - tall, y2):
        y = min(max(wanted, 0), height - tall)
        place = np.s_[y : y + tall, x : x + wide]
        if not covered[place].any():
            canvas[place], covered[place] = tag, True
            return tall * wide
    return 0


@lru_cache(maxsize=1024)  # the frames of a video repeat the same few tags
def _tag(text: str, colour: Colour, size: int) -> np.ndarray:
    font, text = _font(size), " ".join(text.split())
    tag = Image.new("RGB", (round(font.getlength(text) + size / 2), round(1.3 * size)), colour)
    is_light = np.dot(colour, (0.299, 0.587, 0.114)) > 140
    ImageDraw.Draw(tag).text((size // 4, size), text, _INK if is_light else _WHITE, font, anchor="ls")
    return np.asarray(tag)


def _shorten(text: str, font: ImageFont.FreeTypeFont, width: int) -> str:
    """``text`` on one line, cut with an ellipsis if it is wider than ``width``."""
    text = " ".join(text.split())
    while len(text) > 1 and font.getlength(text) > width:
        text = text[:-2] + "…"
    return text


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """DejaVu Sans (Latin, Greek, Cyrillic), which comes with matplotlib; found without that slow import."""
    spec = find_spec("matplotlib")
    assert spec is not None and spec.origin is not None
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
