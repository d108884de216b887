"""The parts of an image that the detector looks at, one at a time."""

from dataclasses import dataclass

import numpy as np

from classic_rcnn.recipe import Recipe


@dataclass(frozen=True)
class View:
    window: tuple[int, int, int, int]

    def crop(self, image: np.ndarray) -> np.ndarray:
        x1, y1, x2, y2 = self.window
        return image[y1:y2, x1:x2]

    @property
    def size(self) -> tuple[int, int]:
        return self.window[2] - self.window[0], self.window[3] - self.window[1]


def views_of(width: int, height: int, recipe: Recipe) -> list[View]:
    return [View((0, 0, width, height))]
