"""What a detector finds in one image."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Detections:
    """Boxes float32 ``(N, 4)``, scores float64 ``(N,)``, and labels int64 ``(N,)`` that index a class list."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    @classmethod
    def empty(cls) -> "Detections":
        return cls(np.zeros((0, 4), np.float32), np.zeros(0), np.zeros(0, np.int64))

    @classmethod
    def concatenate(cls, parts: Iterable["Detections"]) -> "Detections":
        columns = zip(*((part.boxes, part.scores, part.labels) for part in (cls.empty(), *parts)), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.scores)

    def select(self, rows: np.ndarray) -> "Detections":
        """The detections picked by a mask or an index array."""
        return Detections(self.boxes[rows], self.scores[rows], self.labels[rows])

    def above(self, min_score: float) -> "Detections":
        """The detections that score ``min_score`` or more."""
        return self.select(self.scores >= min_score)
