"""Detections in COCO's results format: a JSON list of ``{image_id, category_id, bbox, score}``.

Ids mean something only beside the data set that gave them, so our own files name each image and class as well.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
import numpy as np

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.names import fold
from classic_rcnn.data.records import listed
from classic_rcnn.detections import Detections
from classic_rcnn.errors import RcnnError
from classic_rcnn.files import atomic_path


class Entry(msgspec.Struct, gc=False, omit_defaults=True):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]  #: x, y, width, height
    score: float
    file_name: str | None = None
    category_name: str | None = None
    #: The first entry lists every image that was searched, since one in which nothing was found has no entry.
    all_images: list[str] | None = None


def write_results(path: Path, dataset: Dataset, detections: Sequence[Detections]) -> None:
    """Write one ``Detections`` for each sample. :func:`read_results` gives back the very same numbers."""
    rows = ((sample.id, sample.name, found) for sample, found in zip(dataset, detections, strict=True))
    write_entries(path, rows, [sample.name for sample in dataset], dataset.classes, dataset.category_ids)


def write_entries(
    path: Path,
    rows: Iterable[tuple[int | str, str, Detections]],
    all_images: Sequence[str],
    classes: Sequence[str],
    category_ids: Sequence[int],
) -> None:
    """Write rows of an image's id, name and detections, one at a time, so that a long video needs little memory."""
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write(b"[")
        is_first = True
        for image_id, name, found in rows:
            columns = zip(found.labels.tolist(), _to_bboxes(found.boxes).tolist(), found.scores.tolist(), strict=True)
            for label, bbox, score in columns:
                entry = Entry(image_id, category_ids[label], bbox, score, as_text(name), classes[label])
                entry.all_images = list(map(as_text, all_images)) if is_first else None
                file.write((b"" if is_first else b",") + msgspec.json.encode(entry))
                is_first = False
        file.write(b"]")


def as_text(name: str) -> str:
    """A file's name as JSON can hold it. Bytes that are not UTF-8 become escapes."""
    return name.encode(errors="backslashreplace").decode()


def read_results(path: Path, dataset: Dataset) -> list[Detections]:
    """Read results that were written for this very data set: one ``Detections`` for each sample."""
    return to_detections(path, read_entries(path), dataset)


def to_detections(path: Path, entries: Sequence[Entry], dataset: Dataset) -> list[Detections]:
    """One ``Detections`` for each sample, each in the order of the entries. ``path`` is named in errors."""
    image_keys = [(e.image_id, e.file_name) for e in entries]
    images = _positions(path, "image_id", image_keys, [s.id for s in dataset], [as_text(s.name) for s in dataset])
    class_keys = [(e.category_id, e.category_name and fold(e.category_name)) for e in entries]
    labels = _positions(path, "category_id", class_keys, dataset.category_ids, list(map(fold, dataset.classes)))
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


def read_entries(path: Path) -> list[Entry]:
    try:
        # Not strict, as tools that hold their results in one array write the category 3 as 3.0.
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=list[Entry], strict=False)
    except OSError as error:
        raise RcnnError(f"{path}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise RcnnError(
            f"{path}: {error}. COCO results are a JSON list of {{image_id, category_id, bbox, score}}, "
            "with finite numbers only (no NaN or Infinity)"
        ) from error


def _positions(
    path: Path, kind: str, keys: Sequence[tuple[int | str, str | None]], ids: Sequence[int | str], names: Sequence[str]
) -> np.ndarray:
    """Where each ``(id, name)`` stands among the known ones: by its name if it has one. 7 and "7" are the same id."""
    by_id, by_name = ({str(key): index for index, key in enumerate(known)} for known in (ids, names))
    found = np.array(
        [by_id.get(str(id_), -1) if name is None else by_name.get(name, -1) for id_, name in keys], np.int64
    )
    if (found < 0).any():
        id_, name = keys[int(found.argmin())]
        known = listed(list(by_id if name is None else by_name))
        raise RcnnError(f"{path}: unknown {kind} {id_}{'' if name is None else f' ({name})'}; the data set has {known}")
    return found


def _to_corners(bboxes: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):  # the reader refuses what is not finite
        return np.hstack([bboxes[:, :2], bboxes[:, :2] + bboxes[:, 2:]]).astype(np.float32)


def _to_bboxes(boxes: np.ndarray) -> np.ndarray:
    """``x y width height``, cut to six decimals wherever that reads back as the same float32 corners."""
    exact = boxes.astype(np.float64)
    exact[:, 2:] -= exact[:, :2]
    short = exact.round(6)
    return np.where((_to_corners(short) == boxes).all(axis=1, keepdims=True), short, exact)
