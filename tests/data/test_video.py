from fractions import Fraction

import av
import numpy as np
import pytest

from classic_rcnn import RcnnError
from classic_rcnn.data.video import Video, VideoFrame, write_video


def record(path, codec, sound_seconds=0):
    """One second of noise, as another program would write it."""
    rng = np.random.default_rng(0)
    with av.open(str(path), "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as file:
        video = file.add_stream(codec, 25)
        video.width, video.height = 64, 48
        if sound_seconds:
            sound = file.add_stream("aac", 8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound_seconds), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            file.mux([*sound.encode(silence), *sound.encode(None)])
        for _ in range(25):
            file.mux(video.encode(av.VideoFrame.from_ndarray(rng.integers(99, 150, (48, 64, 3), np.uint8), "rgb24")))
        file.mux(video.encode(None))
    return path


def test_a_written_video_is_what_browsers_play_at_any_size_and_times(tmp_path):
    times, pixels = [0, 0.1, 0.5, 0.55, 2], np.full((51, 75, 3), (200, 30, 60), np.uint8)
    write_video(tmp_path / "é.mp4", (VideoFrame(0, time, pixels) for time in times), Fraction(10))
    with av.open(str(tmp_path / "é.mp4")) as file:
        codec = file.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 76, 52)
    content, frames = (tmp_path / "é.mp4").read_bytes(), list(Video(tmp_path / "é.mp4").frames())
    assert content.index(b"moov") < content.index(b"mdat")
    assert [frame.time for frame in frames] == times
    assert np.abs(frames[0].pixels.astype(int) - (200, 30, 60)).max() < 6


def test_a_phone_video_is_turned_upright(tmp_path):
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:16, :16] = 255
    write_video(path := tmp_path / "phone.mp4", [VideoFrame(0, 0, pixels)], Fraction(25))
    content = bytearray(path.read_bytes())
    matrix = content.index(b"tkhd") + 44  # a phone that is held upright asks for a quarter turn clockwise
    content[matrix : matrix + 20] = np.array([0, 1 << 16, 0, -1 << 16, 0], ">i4").tobytes()
    path.write_bytes(content)
    [frame] = Video(path).frames()
    assert frame.pixels.shape == (64, 32, 3)
    assert frame.pixels[:14, -14:].min() > 200


@pytest.mark.parametrize(
    ("name", "codec", "sound_seconds"),
    [("a.mp4", "libx264", 0), ("a.mkv", "libx264", 2), ("a.avi", "libx264", 0), ("a.webm", "libvpx", 0)],
)
def test_a_whole_video_is_read_and_a_cut_one_is_named(tmp_path, name, codec, sound_seconds):
    path = record(tmp_path / name, codec, sound_seconds)
    frames = list(Video(path).frames(every=2))
    assert [frame.number for frame in frames] == list(range(0, 25, 2))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(0, 25, 2) / 25)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 4 // 5])
    with pytest.raises(RcnnError, match=rf"{name}: the video (ends early|is damaged)"):
        list(Video(path).frames())
