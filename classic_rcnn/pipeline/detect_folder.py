"""The folder that ``detect`` writes: drawn images, ``counts.csv``, COCO results, and labels to correct."""

import csv
import io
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
from classic_rcnn.files import write_file
from classic_rcnn.pipeline.inputs import Input

_WRITTEN = ".rcnn-written"  # each picture and table that detect wrote here, with its size: only these are replaced
_TABLES = ("counts.csv", "detections.json", "images.json")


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
    def __init__(self, folder: Path, export: str | None = None) -> None:
        self.folder, self.export, self.labels = folder, export, folder / f"{export}-labels"
        record = folder / _WRITTEN
        self._written = set(record.read_text(encoding="utf-8").splitlines()) if record.is_file() else set()
        if export is not None:
            check_export(export, self.labels)

    def is_own(self, path: Path) -> bool:
        """Whether ``detect`` wrote this file, and nobody has changed it since."""
        folder, path = self.folder.resolve(), path.resolve()
        return path.is_relative_to(folder) and self._line(path.relative_to(folder).as_posix()) in self._written

    def check(self, inputs: Sequence[Input]) -> None:
        """Refuse, before any work, to write over a file of the user's."""
        sources = {source.path.resolve() for source in inputs}
        for name in (*_TABLES, *(source.name for source in inputs)):
            if (path := self.folder / name).exists() and (not self.is_own(path) or path.resolve() in sources):
                raise RcnnError(f"{path}: would be overwritten; move it, or choose another --out")
        if self.export and (video := next((source for source in inputs if source.is_video), None)):
            raise RcnnError(f"{video.path}: --export writes labels for images; save the frames to label as images")

    def wrote(self, name: str) -> None:
        with (self.folder / _WRITTEN).open("a", encoding="utf-8") as record:
            record.write(self._line(name) + "\n")

    def finish(self, frames: Sequence[Frame], classes: list[str]) -> None:
        """Write the tables, and the labels if they were asked for. Image and category ids count from 1."""
        image_ids, category_ids = list(range(1, len(frames) + 1)), list(range(1, len(classes) + 1))
        table = io.StringIO()
        rows = ([_as_text(f.title), *np.bincount(f.found.labels, minlength=len(classes))] for f in frames)
        csv.writer(table).writerows([["image", *map(_as_text, classes)], *rows])
        index = {
            "images": [
                {"id": id_, "file_name": frame.title, "width": frame.size[0], "height": frame.size[1]}
                for id_, frame in zip(image_ids, frames, strict=True)
            ],
            "categories": [{"id": id_, "name": name} for id_, name in zip(category_ids, classes, strict=True)],
        }
        write_file(self.folder / "counts.csv", table.getvalue())
        write_results(self.folder / "detections.json", image_ids, category_ids, [frame.found for frame in frames])
        write_file(self.folder / "images.json", json.dumps(index))
        for name in _TABLES:
            self.wrote(name)
        if self.export:
            samples = list(map(_as_sample, image_ids, frames))
            export_labels(Dataset(classes, samples, category_ids), self.export, self.labels)

    def _line(self, name: str) -> str:
        return json.dumps([name, (self.folder / name).stat().st_size])


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def _as_sample(id_: int, frame: Frame) -> Sample:
    boxes, plain = frame.found.boxes, np.zeros(len(frame.found), bool)
    return Sample(
        id_, frame.source.name, frame.source.path, *frame.size, boxes, frame.found.labels, plain, plain, area(boxes)
    )
