import lzma
from pathlib import Path

import numpy as np
import pytest

import classic_rcnn as rcnn


def test_a_stored_onnx_file_finds_what_it_found(tmp_path):
    path = tmp_path / "stored.onnx"
    path.write_bytes(lzma.decompress((Path(__file__).parent / "onnx-1.onnx.xz").read_bytes()))
    detector, image = rcnn.Detector.load(path), np.full((96, 128, 3), 128, np.uint8)
    image[20:60, 30:70] = (220, 30, 30)
    found = detector.detect(image, min_score=0)
    assert (detector.classes, detector.min_score) == (["disc", "square"], {"disc": 0.3, "square": 0.2})
    assert found[0].name == "disc"
    assert found[0].score == pytest.approx(0.325, abs=0.002)
    assert found[0].box == pytest.approx(np.array([2.5, 13.9, 47.0, 95.9]), abs=0.1)
