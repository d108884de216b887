"""What the page draws: pixels, with boxes that the browser lays over them so that lines stay sharp and names text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import cv2
import numpy as np
from matplotlib import colormaps

from classic_rcnn.boxes import as_boxes, centres, from_centres, sizes
from classic_rcnn.report.drawing import Colour

Line = Literal["bold", "dashed", "plain", "faint", "faintest"]

WHITE, YELLOW = (255, 255, 255), (255, 214, 10)
_SIDE = 640  # pictures are made about this many pixels square
_LONGEST = 1400
_MOST_BOXES = 3000  # of one kind in one picture; more would only slow the browser


class Outline(NamedTuple):
    place: tuple[float, ...]  #: left, top, width and height, in per cent of the picture
    colour: Colour
    line: Line
    text: str


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray
    window: tuple[int, int, int, int]  #: what it shows, in the coordinates of its boxes
    outlines: tuple[Outline, ...] = ()
    left_out: int = 0  #: boxes that were too many to draw

    @classmethod
    def of(cls, image: np.ndarray, window: Sequence[int] | None = None, *, cells: bool = False) -> "Picture":
        """An image or a window of it. With ``cells``, each pixel is a crisp square."""
        x1, y1, x2, y2 = window or (0, 0, image.shape[1], image.shape[0])
        size = np.array([x2 - x1, y2 - y1])
        zoom = min(_SIDE / np.sqrt(size.prod()), _LONGEST / size.max(), np.inf if cells else 1)
        how = cv2.INTER_NEAREST_EXACT if zoom > 1 else cv2.INTER_AREA
        target = np.maximum(np.rint(size * zoom), 1).astype(int).tolist()
        return cls(cv2.resize(image[y1:y2, x1:x2], target, interpolation=how), (x1, y1, x2, y2))

    @classmethod
    def around(cls, image: np.ndarray, boxes: np.ndarray, *, cells: bool = False) -> "Picture":
        """A close-up that holds the boxes, four wide to three high where the image allows."""
        whole, size = as_boxes([[*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0)]]), image.shape[1::-1]
        wanted = np.minimum(np.ceil(max((1.3 * sizes(whole) / [4, 3]).max(), 2) * np.array([4, 3])), size)
        start = np.clip(np.rint(centres(whole)[0] - wanted / 2), 0, size - wanted)
        return cls.of(image, np.hstack([start, start + wanted]).astype(int).tolist(), cells=cells)

    @property
    def aspect(self) -> float:
        return (self.window[2] - self.window[0]) / (self.window[3] - self.window[1])

    def dimmed(self) -> "Picture":
        """Darker, for thin, light lines to stand out on."""
        return replace(self, pixels=(self.pixels * 0.55).astype(np.uint8))

    def boxed(
        self, boxes: np.ndarray, colours: Colour | list[Colour], line: Line = "bold", texts: Sequence[str] = ()
    ) -> "Picture":
        """With these boxes on top, the first of them uppermost. The first few may have a text each."""
        left_out = self.left_out + len(boxes[_MOST_BOXES:])
        boxes, window = as_boxes(boxes[:_MOST_BOXES]), as_boxes([self.window])
        places = 100 * np.hstack([boxes[:, :2] - window[:, :2], sizes(boxes)]) / np.tile(sizes(window), 2)
        outlines = [
            Outline(
                tuple(round(number, 2) for number in place),
                colours[n] if isinstance(colours, list) else colours,
                line,
                texts[n] if n < len(texts) else "",
            )
            for n, place in enumerate(places.tolist())
        ]
        return replace(self, outlines=(*self.outlines, *outlines[::-1]), left_out=left_out)

    def gridded(self, box: np.ndarray, grid: int) -> "Picture":
        """With a ``(1, 4)`` box, divided into ``grid`` cells each way."""
        steps = np.stack(np.meshgrid(np.arange(grid), np.arange(grid)), axis=2).reshape(-1, 2) + 0.5
        cell = sizes(box) / grid
        return self.boxed(from_centres(box[:, :2] + steps * cell, cell), WHITE, "plain")


def palette_for(feature_map: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Colours for cells like those of an ``(h, w, C)`` map: its three principal components, as red, green and blue."""
    cells = feature_map.reshape(-1, feature_map.shape[2])
    centred = cells - cells.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, np.arange(-1, -4, -1) % cells.shape[1]]
    low, high = np.percentile(cells @ axes, [1, 99], axis=0)
    return lambda values: (255 * np.clip((values @ axes - low) / np.maximum(high - low, 1e-6), 0, 1)).astype(np.uint8)


def heat(values: np.ndarray, top: float = 1) -> np.ndarray:
    """Black for 0, through red, to pale yellow for ``top``."""
    return np.ascontiguousarray(colormaps["inferno"](values / max(top, 1e-6), bytes=True)[..., :3])
