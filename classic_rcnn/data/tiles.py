"""The parts of an image that the detector looks at, one at a time: the whole, and for small objects, tiles."""

import math
from dataclasses import dataclass, replace

import numpy as np

from classic_rcnn.boxes import centres, sizes
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.settings import resolved

_WORTH_TILING = 1.3  # tiles must magnify this much over the whole view
_MOST_PIXELS = 50e6  # of a zoomed image, which bounds the time that one takes
_TOUCHING = 0.01  # of a tile's side


@dataclass(frozen=True)
class View:
    window: tuple[int, int, int, int]  #: a box in the image
    #: Left, top, right, bottom: how far the next tile reaches into this one; 0 at the image's own edge.
    overlaps: tuple[float, float, float, float] = (0, 0, 0, 0)
    #: Objects whose longer side is under this are left to the tiles.
    least_side: float = 0

    @property
    def size(self) -> tuple[int, int]:
        return self.window[2] - self.window[0], self.window[3] - self.window[1]

    @property
    def origin(self) -> np.ndarray:
        """Add this to a box in the view to get the box in the image."""
        return np.array(self.window[:2] * 2, np.float32)

    def crop(self, image: np.ndarray) -> np.ndarray:
        x1, y1, x2, y2 = self.window
        return image[y1:y2, x1:x2]

    def holds(self, boxes: np.ndarray) -> np.ndarray:
        """Which of these boxes, in the image's pixels, lie whole in the view. They may pass the image's own edge."""
        gaps = (boxes - np.array(self.window)) * [1, 1, -1, -1]
        return ((gaps >= 0) | (np.array(self.overlaps) == 0)).all(axis=1)

    def answers_for(self, boxes: np.ndarray) -> np.ndarray:
        """Which of these detections, in the view's pixels, are this view's to report.

        A box at an inner edge of a tile may be part of an object. The next tile sees that object whole.
        """
        overlaps, size, centre = np.array(self.overlaps), np.array(self.size), centres(boxes)
        gaps = np.hstack([boxes[:, :2], size - boxes[:, 2:]])
        clear = (gaps > _TOUCHING * size.max()) & (np.hstack([centre, size - centre]) > overlaps / 4)
        return (clear | (overlaps == 0)).all(axis=1) & (sizes(boxes).max(axis=1) >= self.least_side)


def views_of(width: int, height: int, recipe: Recipe) -> list[View]:
    """The whole image, and then its tiles if ``pooling.zoom`` shows it much larger than the whole view does.

    An image of another size than the training images may be the same kind of scene at another resolution, or more or
    less of a scene at the same resolution. Nothing says which, so it gets the tiles for both.
    """
    settings, whole = recipe.pooling, View((0, 0, width, height))
    if not recipe.reads("pooling") or not (zoom := resolved(settings.zoom)):
        return [whole]
    resizing = resolved(settings.image_side) / max(width, height) or 1
    zooms = [zoom, zoom * resizing] if max(resizing, 1 / resizing) > _WORTH_TILING else [zoom]
    views, least_sides = [], []
    for zoom in dict.fromkeys(min(zoom, math.sqrt(_MOST_PIXELS / (width * height))) for zoom in zooms):
        side = max(round(resolved(settings.size) / zoom), 1)
        overlap = resolved(settings.overlap) * side
        is_worth_it = zoom * max(width, height) >= _WORTH_TILING * resolved(settings.size)
        views += _tiles(width, height, side, overlap) if is_worth_it else []
        least_sides.append(0.75 * overlap * is_worth_it)
    return [replace(whole, least_side=min(least_sides)), *views]


def _tiles(width: int, height: int, side: int, overlap: float) -> list[View]:
    def spans(length: int) -> list[tuple[int, int, float, float]]:
        count = max(math.ceil((length - overlap) / (side - overlap)), 1)
        starts = np.linspace(0, max(length - side, 0), count).round().astype(int).tolist()
        return [(at, min(at + side, length), overlap * (at > 0), overlap * (at + side < length)) for at in starts]

    return [
        View((x1, y1, x2, y2), (left, top, right, bottom))
        for y1, y2, top, bottom in spans(height)
        for x1, x2, left, right in spans(width)
    ]


def view_for_each(boxes: np.ndarray, views: list[View]) -> np.ndarray:
    """For each box in the image, the number of a view that would report it: a tile if there is one, else the whole."""
    numbers = np.zeros(len(boxes), int)
    for number, view in enumerate(views):
        numbers[view.holds(boxes) & view.answers_for(boxes - view.origin)] = number
    return numbers
