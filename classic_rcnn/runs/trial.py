"""One variant of a sweep, trained and run on the test images."""

import time
from dataclasses import dataclass

import numpy as np

from classic_rcnn.arrays import Arrays
from classic_rcnn.data.dataset import Dataset
from classic_rcnn.detections import Detections
from classic_rcnn.runs.stages import Stages


@dataclass(frozen=True)
class Trial:
    found: list[Detections]
    min_score: float
    seconds: float  #: that this took, given what the cache held
    train_seconds: float  #: that its stages took, whenever each was computed

    @classmethod
    def run(cls, stages: Stages, test: Dataset) -> "Trial":
        started = time.perf_counter()
        detector = stages.detector()
        found = stages.detect(detector, test)
        return cls(found, stages.min_score, time.perf_counter() - started, sum(stages.seconds.values()))

    def arrays(self) -> Arrays:
        figures = np.array([self.min_score, self.seconds, self.train_seconds])
        counts = np.array(list(map(len, self.found)))
        every = Detections.concatenate(self.found)
        return {
            "boxes": every.boxes,
            "scores": every.scores,
            "labels": every.labels,
            "counts": counts,
            "figures": figures,
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Trial":
        every, ends = Detections(arrays["boxes"], arrays["scores"], arrays["labels"]), np.cumsum(arrays["counts"])
        found = [every.select(rows) for rows in np.split(np.arange(len(every)), ends[:-1])]
        return cls(found, *arrays["figures"].tolist())
