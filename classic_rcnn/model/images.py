"""What the model is given: a batch of images. Each is decoded only if some part needs its pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from classic_rcnn.data.resizing import ImageSize
from classic_rcnn.data.tiles import View
from classic_rcnn.data.views import SampleView
from classic_rcnn.threads import Result


@dataclass(eq=False)
class InputImage:
    size: ImageSize
    read: Callable[[], np.ndarray]
    #: Boxes to score in place of the proposer's.
    proposals: np.ndarray | None = None
    #: What fixes the pixels, and the labelled boxes. A cache needs them; the parts do not.
    content: object = None
    objects: np.ndarray | None = None
    #: The arrays inside the parts, by name. They are kept only if this is a dictionary.
    intermediates: dict[str, Any] | None = None
    _done: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, pixels: np.ndarray, proposals: np.ndarray | None = None) -> "InputImage":
        return cls((pixels.shape[1], pixels.shape[0]), lambda: pixels, proposals)

    @classmethod
    def of_view(cls, view: SampleView) -> "InputImage":
        return cls(view.view.size, view.image, content=view.content, objects=view.truth.boxes)

    @property
    def pixels(self) -> np.ndarray:
        """RGB uint8 ``(H, W, 3)``."""
        return self.once("pixels", self.read)

    def once(self, name: str, compute: Callable[[], Result]) -> Result:
        """Do some work on the host only once, so that the cores can do it ahead of a card."""
        if name not in self._done:
            self._done[name] = compute()
        return self._done[name]

    def keep(self, name: str, value: Callable[[], object]) -> None:
        """Record the first value of this name, if intermediates were asked for."""
        if self.intermediates is not None and name not in self.intermediates:
            self.intermediates[name] = value()

    def cropped(self, view: View) -> "InputImage":
        """One view of a whole image, whose ``content`` is its digest."""
        given = None if self.proposals is None else self.proposals[view.holds(self.proposals)] - view.origin
        return InputImage(view.size, lambda: view.crop(self.pixels), given, (self.content, view.window))


Images = Sequence[InputImage]
