"""From boxes as files give them to boxes in the pixels of the upright image.

A data set's boxes are cleaned as one array, which is many times quicker than image by image.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from classic_rcnn.boxes import area, sizes
from classic_rcnn.data.images import TURNS, Header
from classic_rcnn.data.limits import MAX_BOXES_PER_IMAGE
from classic_rcnn.data.records import Annotations, Record, too_many_boxes
from classic_rcnn.errors import RcnnError

_ROUNDING = 0.05  # pixels by which a box may pass the edge unremarked
_FAR = 10**9
_ANY_CLASS = -1


class Objects(NamedTuple):
    """The fields of a ``Sample`` that describe its size and objects, in their order there."""

    width: int
    height: int
    boxes: np.ndarray
    labels: np.ndarray
    difficult: np.ndarray
    crowd: np.ndarray
    areas: np.ndarray


def clean(
    records: Sequence[Record],
    headers: Sequence[Header | None],
    places: Sequence[str],
    label_of: Mapping[str, int],
    log: Annotations,
) -> list[Objects]:
    """Order, scale, turn and clip each record's boxes, and drop those of no area.

    A header is None where the image could not be opened; ``places`` name the records in messages.
    """
    objects = [item for record in records for item in record.objects]
    owner = np.repeat(np.arange(len(records)), [len(record.objects) for record in records])
    labels = np.array([_ANY_CLASS if item.label is None else label_of[item.label] for item in objects], np.int64)
    # A region that every class ignores becomes one crowd for each class.
    class_count = len(set(label_of.values()))
    copies = np.where(labels == _ANY_CLASS, class_count, 1)
    counts = np.bincount(owner, copies, len(records))
    if counts.max() > MAX_BOXES_PER_IMAGE:
        raise too_many_boxes(places[int(counts.argmax())])

    def report(kind: str, rows: np.ndarray) -> None:
        for index in owner[rows]:
            log.fault(kind, places[index])

    written = np.fromiter(chain.from_iterable(item.corners for item in objects), np.float64).reshape(-1, 4)
    stated = np.array([record.size for record in records], np.float64)
    wild = np.logical_not(np.abs(stated).max(axis=1) < _FAR)
    wild[owner[~(np.abs(written) < _FAR).all(axis=1)]] = True
    if wild.any():
        raise RcnnError(f"{places[int(wild.argmax())]}: a coordinate or size is past {_FAR:,}, or not a number")
    boxes = np.hstack([np.minimum(written[:, :2], written[:, 2:]), np.maximum(written[:, :2], written[:, 2:])])
    swapped = (boxes != written).any(axis=1)
    flat = (sizes(boxes) == 0).any(axis=1)

    scales = _shrinkage(records, headers)
    frames = [_frame(*row, log) for row in zip(records, headers, places, scales, strict=True)]
    limits = np.tile(np.array([frame.stored_size for frame in frames], np.float64), 2)[owner]
    boxes[np.array([record.inclusive for record in records])[owner], :2] -= 1
    if any(scale != 1 for scale in scales):
        boxes *= np.array(scales)[owner, None]
    relative = np.array([record.relative for record in records])[owner]
    boxes[relative] *= limits[relative]
    inside = np.clip(boxes, 0, limits)
    past_edge = (np.abs(inside - boxes) > _ROUNDING).any(axis=1)
    inside = _turn(inside, limits, np.array([TURNS[frame.orientation] for frame in frames])[owner])
    inside = inside.astype(np.float32)
    keep = ~flat & (sizes(inside) > 0).all(axis=1)
    report("boxes with swapped corners or past the image's edge, ordered and clipped", keep & (swapped | past_edge))
    report("boxes of no area, dropped", flat)
    report("boxes wholly outside their image, dropped", ~keep & ~flat)

    crowd = np.array([item.crowd for item in objects], bool) | (labels == _ANY_CLASS)
    difficult = np.array([item.difficult for item in objects], bool) | crowd
    areas = np.array([item.area or 0 for item in objects], np.float64) * np.square(scales)[owner]
    areas = np.where(np.isfinite(areas) & (areas > 0), areas, area(inside))

    rows = np.repeat(np.arange(len(objects)), keep * copies)
    inside, labels, difficult, crowd, areas = (inside[rows], labels[rows], difficult[rows], crowd[rows], areas[rows])
    ignored = labels == _ANY_CLASS
    labels[ignored] = np.arange(ignored.sum()) % max(class_count, 1)
    ends = np.searchsorted(owner[rows], np.arange(len(records) + 1)).tolist()
    return [
        Objects(*frame.upright_size, inside[own], labels[own], difficult[own], crowd[own], areas[own])
        for frame, own in zip(frames, map(slice, ends, ends[1:]), strict=True)
    ]


def _shrinkage(records: Sequence[Record], headers: Sequence[Header | None]) -> list[float]:
    """For each record, the factor by which its image was shrunk after labelling, or 1.

    A stated size may be merely stale. So boxes are scaled only where, among the images that shrank alike, some
    lie well outside the image but inside the stated size.
    """
    scales, proven = [1.0] * len(records), set()
    for index, (record, header) in enumerate(zip(records, headers, strict=True)):
        if header and not record.relative and record.size[0] > header.upright_size[0]:
            width, height = header.upright_size
            if abs(record.size[1] * width / record.size[0] - height) <= 1:
                scales[index] = width / record.size[0]
                right, bottom = _extent(record)
                if 1.05 < max(right / width, bottom / height) <= 1.01 / scales[index]:
                    proven.add(round(scales[index], 2))
    return [scale if proven and round(scale, 2) in proven else 1 for scale in scales]


def _frame(record: Record, header: Header | None, place: str, scale: float, log: Annotations) -> Header:
    """The size of the picture that the boxes were drawn on, and the turn that makes it upright."""
    stated = (round(record.size[0]), round(record.size[1])) if min(record.size) >= 1 else None
    if header is None:
        return Header(stated or _extent(record), 1)
    if scale != 1:
        log.fault("images that were shrunk after labelling, boxes scaled with them", place)
    elif stated and stated != header.upright_size:
        if stated == header.stored_size:
            log.fault("images labelled before their EXIF rotation, boxes turned with them", place)
            return header
        log.fault("images whose size is not the one in their labels, boxes read as the image's pixels", place)
    return Header(header.upright_size, 1)


def _extent(record: Record) -> tuple[int, int]:
    """The least size that holds a record's boxes."""
    corners = np.reshape([(1, 1, 1, 1), *(item.corners for item in record.objects)], (-1, 2))
    width, height = np.ceil(corners.max(axis=0))
    return int(width), int(height)


def _turn(boxes: np.ndarray, limits: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """Turn each box as its image is turned; ``limits`` holds that image's ``w h w h``."""
    swap, mirror_x, mirror_y = turns.T
    boxes[swap], limits[swap] = boxes[swap][:, [1, 0, 3, 2]], limits[swap][:, [1, 0, 3, 2]]
    for axis, mirror in enumerate([mirror_x, mirror_y]):
        boxes[mirror, axis::2] = (limits[mirror, axis::2] - boxes[mirror, axis::2])[:, ::-1]
    return boxes
