"""The folder that ``detect`` writes: drawn images, ``counts.csv``, COCO results, and labels to correct."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from classic_rcnn.boxes import area, as_boxes
from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.data.export import check_export, export_labels
from classic_rcnn.data.inputs import COUNTS, DRAWN, RESULTS, Input
from classic_rcnn.detections import Detections
from classic_rcnn.evaluation.results import write_entries
from classic_rcnn.files import OUTPUT_MARK
from classic_rcnn.outputs import mark_if_empty, move_into_empty
from classic_rcnn.report.drawing import save_image
from classic_rcnn.report.tables import write_csv
from classic_rcnn.runs.own_files import OwnFiles


class Row(NamedTuple):
    """What was found in an image, or in one frame of a video."""

    source: Input
    size: tuple[int, int]
    found: Detections
    frame: int | None = None
    time: float | None = None

    @property
    def title(self) -> str:
        return str(self.source.path) if self.frame is None else f"{self.source.path}#{self.frame}"

    @property
    def name(self) -> str:
        """The relative path that the image is exported under. A frame is named after its video."""
        if self.frame is None:
            return self.source.name
        return self._of_frame(PurePosixPath(self.source.name).with_suffix(self.source.path.suffix))

    @property
    def full_name(self) -> str:
        """The name in ``detections.json``. It ends as ``name`` does, so that exported labels can score the file."""
        path = self.source.path.absolute()
        return path.as_posix() if self.frame is None else self._of_frame(path)

    def _of_frame(self, video: PurePath) -> str:
        return f"{video.as_posix()}_{self.frame:06}.jpg"

    def document(self) -> dict[str, Any]:
        place = {} if self.frame is None else {"frame": self.frame, "time": self.time}
        return {"image": str(self.source.path), **place, "detections": self.found.to_dicts()}


class Rows:
    """The rows so far. They are kept in a file, so that a long video takes no more memory than a short one."""

    def __init__(self, path: Path, inputs: Sequence[Input], classes: Sequence[str]) -> None:
        self._path, self._inputs, self.classes = path, {source.name: source for source in inputs}, classes
        path.touch()

    def append(self, row: Row) -> None:
        arrays = (row.found.boxes.tolist(), row.found.scores.tolist(), row.found.labels.tolist())
        with self._path.open("a", encoding="utf-8") as file:
            print(json.dumps([row.source.name, row.size, row.frame, row.time, *arrays]), file=file)

    def __bool__(self) -> bool:
        return self._path.stat().st_size > 0

    def __iter__(self) -> Iterator[Row]:
        with self._path.open(encoding="utf-8") as file:
            for name, size, frame, time, boxes, scores, labels in map(json.loads, file):
                found = Detections(as_boxes(boxes), np.array(scores, float), np.array(labels, np.int64), self.classes)
                yield Row(self._inputs[name], tuple(size), found, frame, time)


class DetectFolder:
    def __init__(self, folder: Path, inputs: Sequence[Input], export: str | None = None) -> None:
        """Refuse, before any work, to write over a file of the user's."""
        self.folder, self.inputs, self.export, self.labels = folder, inputs, export, folder / f"{export}-labels"
        self.files = OwnFiles(folder, folder / DRAWN / OUTPUT_MARK)
        if export is not None:
            check_export(export, self.labels)
        self.files.check([folder / COUNTS, folder / RESULTS, *map(self.picture, inputs)], (s.path for s in inputs))

    def picture(self, source: Input) -> Path:
        return self.folder / DRAWN / source.name

    @contextmanager
    def open(self, classes: Sequence[str]) -> Iterator[Rows]:
        """Yield the rows to fill. They can be read until the block ends."""
        with self.files.working():
            mark_if_empty(self.folder)  # so that a data set around the folder never takes guesses for labels
            yield Rows(self.files.scratch / "rows", self.inputs, classes)

    def keep_frame(self, row: Row, pixels: np.ndarray) -> None:
        """Save a video's frame as an image, if labels are to be exported for it."""
        if self.export:
            save_image(self._image_file(row), pixels)

    def finish(self, rows: Rows) -> None:
        """Write the tables, and labels if asked. Ids count from 1, along the rows and columns of the counts."""
        classes, category_ids = list(rows.classes), list(range(1, len(rows.classes) + 1))
        with self.files.writing(self.folder / COUNTS) as draft:
            write_csv(draft, self._counts(rows))
        with self.files.writing(self.folder / RESULTS) as draft:
            # Frames have no labels to be scored against, unless they are exported.
            searched = [row.full_name for row in rows if row.frame is None or self.export]
            entries = ((number, row.full_name, row.found) for number, row in enumerate(rows, 1))
            write_entries(draft, entries, searched, classes, category_ids)
        if self.export:  # last, and in one move: the next command refuses a folder that holds labels
            samples = [self._sample(number, row) for number, row in enumerate(rows, 1)]
            draft = self.files.scratch / self.labels.name
            export_labels(Dataset(classes, samples, category_ids), self.export, draft)
            check_export(self.export, self.labels)
            move_into_empty(draft, self.labels)

    def _counts(self, rows: Rows) -> Iterator[list[object]]:
        has_video = any(source.is_video for source in self.inputs)
        yield ["image", *rows.classes, *(["time_seconds"] if has_video else [])]
        for row in rows:
            counts = np.bincount(row.found.labels, minlength=len(rows.classes))
            yield [row.title, *counts, *([row.time] if has_video else [])]

    def _image_file(self, row: Row) -> Path:
        return row.source.path if row.frame is None else self.files.scratch / "frames" / row.name

    def _sample(self, id_: int, row: Row) -> Sample:
        boxes, plain = row.found.boxes, np.zeros(len(row.found), bool)
        path = self._image_file(row)
        return Sample(id_, row.name, path, *row.size, boxes, row.found.labels, plain, plain, area(boxes))
