"""Running a detector over many images and videos."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from classic_rcnn.data.inputs import Input
from classic_rcnn.errors import RcnnError
from classic_rcnn.progress import track
from classic_rcnn.report.drawing import draw_detections, save_image
from classic_rcnn.runs.detect_folder import DetectFolder, Row, Rows
from classic_rcnn.threads import stream, torch_threads

if TYPE_CHECKING:
    from classic_rcnn.detector import Detector


def detect_all(detector: "Detector", folder: DetectFolder, rows: Rows, jobs: int, every: int = 1) -> list[str]:
    """Fill the folder and the rows. Return a message for each file that could not be read to its end."""

    def in_image(source: Input) -> Row | str:
        try:
            row, drawn = _detected(detector, source, detector.read(source.path), rows)
            with folder.files.writing(folder.picture(source)) as draft:
                save_image(draft, drawn)
        except RcnnError as error:
            return str(error)
        return row

    # Many images share the cores out between them. A lone image, or a video, has them all.
    images, done, faults = [source for source in folder.inputs if not source.is_video], {}, []
    if len(images) > 1:
        done = dict(zip(images, track(stream(in_image, images, jobs), len(images), "detection"), strict=True))
    with torch_threads(jobs):
        for source in folder.inputs:
            if source.is_video:
                faults += _in_video(detector, source, folder, rows, jobs, every)
            elif isinstance(outcome := done.get(source) or in_image(source), Row):
                rows.append(outcome)
            else:
                faults.append(outcome)
    if rows:
        folder.finish(rows)
    return faults


def _detected(detector: "Detector", source: Input, pixels: np.ndarray, rows: Rows) -> tuple[Row, np.ndarray]:
    found = replace(detector.detect(pixels), image=None)  # all the images would not fit in memory
    return Row(source, (pixels.shape[1], pixels.shape[0]), found), draw_detections(pixels, found, rows.classes)


def _in_video(
    detector: "Detector", source: Input, folder: DetectFolder, rows: Rows, jobs: int, every: int
) -> list[str]:
    """Return the video's fault, if it has one. The frames before the fault are kept."""
    from classic_rcnn.data.video import Video, VideoFrame, write_video  # PyAV is slow to import

    try:
        video, faults = Video(source.path), []
    except RcnnError as error:
        return [str(error)]

    def readable() -> Iterator[VideoFrame]:
        try:
            yield from video.frames(every)
        except RcnnError as error:
            faults.append(str(error))

    def in_frame(frame: VideoFrame) -> tuple[Row, VideoFrame]:
        row, drawn = _detected(detector, source, frame.pixels, rows)
        row = row._replace(frame=frame.number, time=round(frame.time, 6))
        folder.keep_frame(row, frame.pixels)
        return row, frame._replace(pixels=drawn)

    def drawn_frames() -> Iterator[VideoFrame]:
        for row, drawn in track(stream(in_frame, readable(), jobs), math.ceil(video.length / every), source.name):
            rows.append(row)
            yield drawn

    with folder.files.writing(folder.picture(source)) as draft:
        write_video(draft, drawn_frames(), video.rate / every)
    return faults
