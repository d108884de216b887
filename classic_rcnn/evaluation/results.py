"""Detections in COCO's results format: a JSON list of ``{image_id, category_id, bbox, score}``."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.detections import Detections
from classic_rcnn.errors import RcnnError
from classic_rcnn.files import write_file


class _Entry(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]  #: x, y, width, height
    score: float


def write_results(
    path: Path, image_ids: Sequence[int | str], category_ids: Sequence[int], detections: Sequence[Detections]
) -> None:
    """Write one ``Detections`` for each image id. :func:`read_results` gives back the very same numbers."""
    entries = [
        _Entry(image_id, category_ids[label], bbox, score)
        for image_id, found in zip(image_ids, detections, strict=True)
        for label, bbox, score in zip(
            found.labels.tolist(), _to_bboxes(found.boxes).tolist(), found.scores.tolist(), strict=True
        )
    ]
    write_file(path, msgspec.json.encode(entries))


def read_results(path: Path, dataset: Dataset) -> list[Detections]:
    """Read any tool's results: one ``Detections`` for each sample, each in the file's order."""
    entries = _decode(path)
    images = _positions(path, "image_id", [e.image_id for e in entries], [sample.id for sample in dataset])
    labels = _positions(path, "category_id", [e.category_id for e in entries], dataset.category_ids)
    bboxes = np.array([e.bbox for e in entries], np.float64).reshape(-1, 4)
    scores = np.array([e.score for e in entries], np.float64)
    boxes = _to_corners(bboxes)

    faults = {
        "a number that is not finite": ~(np.isfinite(boxes).all(axis=1) & np.isfinite(scores)),
        "a negative width or height (a bbox is x, y, width, height)": (bboxes[:, 2:] < 0).any(axis=1),
    }
    for cause, faulty in faults.items():
        if faulty.any():
            index = faulty.argmax()
            raise RcnnError(f"{path}: entry {index}, for image {entries[index].image_id!r}, has {cause}")

    everything = Detections(boxes, scores, labels)
    ends = np.cumsum(np.bincount(images, minlength=len(dataset)))
    return [everything.select(rows) for rows in np.split(np.argsort(images, kind="stable"), ends)[:-1]]


def _decode(path: Path) -> list[_Entry]:
    try:
        # Not strict, as tools that hold their results in one array write the category 3 as 3.0.
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=list[_Entry], strict=False)
    except OSError as error:
        raise RcnnError(f"{path}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise RcnnError(
            f"{path}: {error}. COCO results are a JSON list of {{image_id, category_id, bbox, score}}, "
            "with finite numbers only (no NaN or Infinity)"
        ) from error


def _positions(path: Path, key: str, ids: Sequence[int | str], known: Sequence[int | str]) -> np.ndarray:
    """Where each id stands among the known ones. The ids 7 and "7" are the same."""
    position = {str(id_): index for index, id_ in enumerate(known)}
    try:
        return np.array([position[str(id_)] for id_ in ids], np.int64)
    except KeyError as error:
        examples = ", ".join(map(str, known[:5])) + (", ..." if len(known) > 5 else "")
        raise RcnnError(f"{path}: unknown {key} {error.args[0]}; the data set has {examples}") from error


def _to_corners(bboxes: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):  # the reader refuses what is not finite
        return np.hstack([bboxes[:, :2], bboxes[:, :2] + bboxes[:, 2:]]).astype(np.float32)


def _to_bboxes(boxes: np.ndarray) -> np.ndarray:
    """``x y width height``, cut to six decimals wherever that reads back as the same float32 corners."""
    exact = boxes.astype(np.float64)
    exact[:, 2:] -= exact[:, :2]
    short = exact.round(6)
    return np.where((_to_corners(short) == boxes).all(axis=1, keepdims=True), short, exact)
