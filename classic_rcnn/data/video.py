"""Reading and writing video, frame by frame, as upright RGB arrays with their times."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from classic_rcnn.data.limits import MAX_PIXELS
from classic_rcnn.errors import RcnnError
from classic_rcnn.files import atomic_path

_TICK = Fraction(1, 90_000)  # seconds; the usual frame rates all last a whole number of these, or very nearly
_SLACK = 0.1  # seconds that a whole video's stated length may be off by, beyond one frame
_BT601 = 6  # FFmpeg's number for the colour space that it converts RGB into


class VideoFrame(NamedTuple):
    number: int  #: from 0, counting every frame of the video
    time: float  #: seconds since the first frame
    pixels: np.ndarray


class Video:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as container:
            stream = self._stream(container)
            self.rate = Fraction(stream.average_rate or stream.guessed_rate or 25)  #: frames a second, on average
            self.seconds = (container.duration or 0) / av.time_base  #: as the file states it, or 0
            self._is_avi = container.format.name == "avi"
            if self._is_avi and stream.time_base:  # FFmpeg shortens a cut AVI file's duration
                self.seconds = float(stream.frames * stream.time_base)
            self.length = stream.frames or round(self.seconds * self.rate)  #: in frames; an estimate, or 0
            if stream.width * stream.height > MAX_PIXELS:
                raise RcnnError(f"{path}: its frames are past the limit of {MAX_PIXELS:,} pixels")

    def frames(self, every: int = 1) -> Iterator[VideoFrame]:
        """Every Nth frame, from the first. A video that is damaged or cut short raises after its last good frame."""
        if not isinstance(every, int) or every < 1:
            raise RcnnError(f"every must be a whole number, 1 or more; got {every!r}")
        step, start, time = float(1 / self.rate), None, 0.0
        for number, frame in enumerate(self._decode()):
            stamp = frame.dts if self._is_avi else frame.pts  # AVI stores only the time of decoding
            stated = None if stamp is None or frame.time_base is None else float(stamp * frame.time_base)
            if start is None:
                start = stated or 0.0
            elif stated is not None and stated - start > time:
                time = stated - start
            else:  # some files give no times, or times that go backwards
                time += step
            if number % every == 0:
                # A phone stores its frames as the sensor saw them, and notes the turn that makes them upright.
                pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                yield VideoFrame(number, time, np.ascontiguousarray(pixels))

    def _decode(self) -> Iterator[av.VideoFrame]:
        count, end, damaged = 0, 0.0, False
        with self._open() as container:
            stream = self._stream(container)
            try:
                for packet in container.demux():  # the sound too, since it counts in the stated length
                    if (stamp := packet.dts if packet.pts is None else packet.pts) is not None and packet.time_base:
                        end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
                    if packet.stream is not stream:
                        continue
                    try:
                        frames = stream.decode(packet)
                    except av.FFmpegError:
                        frames, damaged = [], True
                    damaged |= packet.is_corrupt
                    count += len(frames)
                    yield from frames
            except av.FFmpegError:
                damaged = True
        if count == 0:
            raise RcnnError(f"{self.path}: the video has no frames that can be read")
        if end < self.seconds - _SLACK - 1 / self.rate:
            raise RcnnError(f"{self.path}: the video ends early, after {end:.1f} of its {self.seconds:.1f} seconds")
        if damaged:
            raise RcnnError(f"{self.path}: the video is damaged or cut short; {count:,} of its frames could be read")

    def _open(self) -> "av.container.InputContainer":
        try:  # FFmpeg would take the start of a relative name such as "12:30.mp4" for a protocol
            return av.open(str(self.path.absolute()), metadata_errors="ignore")
        except av.FFmpegError as error:
            raise RcnnError(f"{self.path}: cannot read the video: {error.strerror}") from None

    def _stream(self, container: "av.container.InputContainer") -> av.VideoStream:
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise RcnnError(f"{self.path}: holds no video that can be decoded")
        return container.streams.video[0]


def write_video(path: Path, frames: Iterable[VideoFrame], rate: Fraction) -> None:
    """Write an MP4 file that browsers play, atomically, at the size of its first frame. With no frames, write none.

    Each frame is shown at its own time. ``rate`` says only how long the last one lasts.
    """
    rest = iter(frames)
    if (first := next(rest, None)) is None:
        return
    with atomic_path(path) as partial, av.open(str(partial.absolute()), "w", options={"movflags": "faststart"}) as file:
        # Without B-frames, the frames are stored in the order shown, and uneven times give the right length.
        stream = file.add_stream("libx264", rate, {"preset": "veryfast", "crf": "20", "bf": "0"})
        stream.height, stream.width = _even(first.pixels).shape[:2]
        stream.pix_fmt = "yuv420p"
        stream.time_base = stream.codec_context.time_base = _TICK
        stream.codec_context.colorspace = _BT601
        tick = -1
        for frame in chain([first], rest):
            picture = av.VideoFrame.from_ndarray(_even(frame.pixels), format="rgb24")
            tick = max(round(frame.time / _TICK), tick + 1)
            picture.pts, picture.time_base = tick, _TICK
            file.mux(stream.encode(picture))
        file.mux(stream.encode(None))


def _even(pixels: np.ndarray) -> np.ndarray:
    """H.264 stores colour for 2x2 pixels at once, so an odd side gets its last row or column twice."""
    return np.pad(pixels, [(0, pixels.shape[0] % 2), (0, pixels.shape[1] % 2), (0, 0)], mode="edge")
