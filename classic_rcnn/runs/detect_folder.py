"""The folder that ``detect`` writes: drawn images, ``counts.csv``, COCO results, and labels to correct."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from classic_rcnn.boxes import area
from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.data.export import check_export, export_labels
from classic_rcnn.detections import Detections
from classic_rcnn.errors import RcnnError
from classic_rcnn.evaluation.results import write_results
from classic_rcnn.files import OUTPUT_MARK, digest_of
from classic_rcnn.report.tables import write_csv
from classic_rcnn.runs.inputs import Input


@dataclass(frozen=True)
class Frame:
    """What was found in an image, or in one frame of a video."""

    source: Input
    index: int | None
    size: tuple[int, int]
    found: Detections

    @property
    def title(self) -> str:
        return str(self.source.path) if self.index is None else f"{self.source.path}#{self.index}"

    def document(self, classes: Sequence[str]) -> dict[str, Any]:
        rows = zip(self.found.labels, self.found.scores.tolist(), self.found.boxes.tolist(), strict=True)
        detections = [{"class": classes[label], "score": score, "box": box} for label, score, box in rows]
        frame = {} if self.index is None else {"frame": self.index}
        return {"image": str(self.source.path), **frame, "detections": detections}


class DetectFolder:
    """It keeps a list of the files that it wrote, with their hashes, and replaces only those, if unchanged."""

    def __init__(self, folder: Path, export: str | None = None) -> None:
        self.folder, self.export, self.labels = folder, export, folder / f"{export}-labels"
        self._counts, self._results = folder / "counts.csv", folder / "detections.json"
        self._list = folder / "drawn" / OUTPUT_MARK

    def picture(self, source: Input) -> Path:
        return self._list.parent / source.name

    def check(self, inputs: Sequence[Input]) -> None:
        """Refuse, before any work, to write over a file of the user's."""
        if self.export is not None:
            check_export(self.export, self.labels)
            if video := next((source for source in inputs if source.is_video), None):
                raise RcnnError(f"{video.path}: --export writes labels for images; save the frames to label as images")
        own = set(self._list.read_text(encoding="utf-8").splitlines()) if self._list.is_file() else set()
        sources = {source.path.resolve() for source in inputs}
        for path in (self._counts, self._results, *map(self.picture, inputs)):
            if path.exists() and (self._line(path) not in own or path.resolve() in sources):
                raise RcnnError(f"{path}: would be overwritten; move it, or choose another --out")

    def wrote(self, path: Path) -> None:
        with self._list.open("a", encoding="utf-8") as file:
            file.write(self._line(path) + "\n")

    def finish(self, frames: Sequence[Frame], classes: list[str]) -> None:
        """Write the tables, and labels if asked. Ids count from 1, along the rows and columns of the counts."""
        image_ids, category_ids = list(range(1, len(frames) + 1)), list(range(1, len(classes) + 1))
        rows = ([f.title, *np.bincount(f.found.labels, minlength=len(classes))] for f in frames)
        write_csv(self._counts, [["image", *classes], *rows])
        self.wrote(self._counts)
        write_results(self._results, image_ids, category_ids, [frame.found for frame in frames])
        self.wrote(self._results)
        if self.export:
            samples = list(map(_as_sample, image_ids, frames))
            export_labels(Dataset(classes, samples, category_ids), self.export, self.labels)

    def _line(self, path: Path) -> str:
        return json.dumps([path.relative_to(self.folder).as_posix(), digest_of(path)])


def _as_sample(id_: int, frame: Frame) -> Sample:
    boxes, plain = frame.found.boxes, np.zeros(len(frame.found), bool)
    return Sample(
        id_, frame.source.name, frame.source.path, *frame.size, boxes, frame.found.labels, plain, plain, area(boxes)
    )
