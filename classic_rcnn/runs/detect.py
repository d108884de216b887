"""Running a detector over many images and videos."""

from collections.abc import Iterator, Sequence

import numpy as np

from classic_rcnn.data.images import load_image
from classic_rcnn.data.video import Video, write_video
from classic_rcnn.detections import Detections
from classic_rcnn.detector import Detector
from classic_rcnn.errors import RcnnError
from classic_rcnn.progress import track
from classic_rcnn.report.drawing import draw_detections, save_image
from classic_rcnn.runs.detect_folder import DetectFolder, Frame
from classic_rcnn.runs.inputs import Input
from classic_rcnn.runs.machine import Machine
from classic_rcnn.threads import stream, torch_threads


def detect_all(
    detector: Detector, inputs: Sequence[Input], folder: DetectFolder, min_score: float | None, machine: Machine
) -> tuple[list[Frame], list[str]]:
    """Fill the folder. Returns what was found, and a message for each file that could not be read."""

    def look(image: np.ndarray) -> tuple[tuple[int, int], Detections, np.ndarray]:
        found = detector.detect(image, min_score)
        return (image.shape[1], image.shape[0]), found, draw_detections(image, found, detector.classes)

    def in_image(source: Input) -> list[Frame]:
        size, found, drawn = look(load_image(source.path))
        save_image(folder.picture(source), drawn)
        return [Frame(source, None, size, found)]

    def in_video(source: Input) -> list[Frame]:
        video, frames = Video(source.path), list[Frame]()

        def drawn_frames() -> Iterator[np.ndarray]:
            for size, found, drawn in track(stream(look, video.frames(), machine.jobs), video.length, source.name):
                frames.append(Frame(source, len(frames), size, found))
                yield drawn

        write_video(folder.picture(source), drawn_frames(), video.rate)
        return frames

    def attempt(source: Input) -> list[Frame] | str:
        try:
            frames = in_video(source) if source.is_video else in_image(source)
        except RcnnError as error:
            return str(error)
        folder.wrote(folder.picture(source))
        return frames

    # Many images share the cores out between them. A lone image, or a video, has them all.
    images = [source for source in inputs if not source.is_video]
    results = dict(zip(images, machine.stream(attempt, images, "detection"), strict=True)) if len(images) > 1 else {}
    with torch_threads(machine.jobs):
        outcomes = [results[source] if source in results else attempt(source) for source in inputs]
    frames = [frame for outcome in outcomes if isinstance(outcome, list) for frame in outcome]
    if frames:
        folder.finish(frames, detector.classes)
    return frames, [outcome for outcome in outcomes if isinstance(outcome, str)]
