"""Reading and writing video, frame by frame, as RGB arrays."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from classic_rcnn.errors import RcnnError
from classic_rcnn.files import atomic_path


class Video:
    def __init__(self, path: Path) -> None:
        self.path, self._capture = path, cv2.VideoCapture(str(path))
        if not self._capture.isOpened():
            raise RcnnError(f"{path}: cannot read the video: it is damaged, or in a format that OpenCV lacks")
        self.rate: float = self._capture.get(cv2.CAP_PROP_FPS) or 25
        self.length = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)  #: as the file claims

    def frames(self) -> Iterator[np.ndarray]:
        count = 0
        try:
            while (frame := self._capture.read()[1]) is not None:
                count += 1
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        finally:
            self._capture.release()
        if count == 0:
            raise RcnnError(f"{self.path}: the video has no frames that can be read")


def write_video(path: Path, frames: Iterable[np.ndarray], rate: float) -> None:
    """Write an MP4 file, atomically, at the size of its first frame."""
    writer = cv2.VideoWriter()
    with atomic_path(path) as partial:
        try:
            for frame in frames:
                height, width = frame.shape[:2]
                if not writer.isOpened() and not writer.open(
                    str(partial), cv2.VideoWriter.fourcc(*"mp4v"), rate, (width, height)
                ):
                    raise RcnnError(f"{path}: cannot write a video of {width}x{height} here")
                writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        finally:
            writer.release()
