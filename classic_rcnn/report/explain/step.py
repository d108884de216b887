"""What the page's steps have in common."""

from typing import Any

import numpy as np

from classic_rcnn.report.drawing import Colour
from classic_rcnn.report.explain.pictures import YELLOW, Picture

Step = dict[str, Any] | None  #: its pictures and figures; None where this model or image has no such step

SOME = 40  # boxes to see at a glance
RIVAL_COLOURS: list[Colour] = [YELLOW, (255, 110, 150), (90, 220, 255), (110, 235, 140)]


def crowd(backdrop: Picture, boxes: np.ndarray) -> Picture:
    """The more boxes, the fainter each."""
    return backdrop.boxed(boxes, YELLOW, "plain" if len(boxes) < 120 else "faint" if len(boxes) < 800 else "faintest")
