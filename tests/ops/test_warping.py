import numpy as np
import pytest
import torch

from classic_rcnn import RcnnError, warp
from classic_rcnn.boxes import as_boxes
from classic_rcnn.ops.card_warping import DeviceImages
from classic_rcnn.ops.warping import IMAGENET_MEAN, fill_colours, place

MODES = ["anisotropic", "square-context", "square-pad"]
WHITE = np.full((200, 300, 3), 255, np.uint8)


@pytest.mark.parametrize(
    ("interval", "window", "offset", "length"),
    [
        ((101, 295), (85, 312), 0, 227),
        ((201, 220), (199, 223), 0, 227),
        ((1, 100), (-7, 109), 16, 211),
        ((401, 500), (393, 509), 0, 210),
        ((1, 500), (-40, 542), 16, 195),
    ],
)
def test_the_originals_geometry(interval, window, offset, length):
    """Intervals are 1-based and inclusive, as in the original, in an image of 500."""
    box = as_boxes([[interval[0] - 1] * 2 + [interval[1]] * 2])
    source, target = place(box, (500, 500), mode="anisotropic", size=227, context=16)
    assert source.tolist() == [[max(window[0], 1) - 1] * 2 + [min(window[1], 500)] * 2]
    assert target.tolist() == [[offset] * 2 + [offset + length] * 2]


@pytest.mark.parametrize("side", [100, 400])
def test_context_is_in_output_pixels(side):
    """The context is not measured in the image's pixels: whatever its size, the box lands on the central 195 pixels."""
    image = np.zeros((600, 600, 3), np.uint8)
    image[100 : 100 + side, 100 : 100 + side] = 255
    inside = np.flatnonzero(warp(image, [[100, 100, 100 + side, 100 + side]])[0, 113, :, 0] > 127)
    assert (inside[0], inside[-1]) == (pytest.approx(16, abs=2), pytest.approx(210, abs=2))


def test_what_lies_outside_the_image_is_the_mean():
    """That part must not be black, and the rest must not be stretched over it."""
    crop = warp(WHITE, [[0, 0, 100, 100]])[0]
    assert (crop[:16] == IMAGENET_MEAN).all()
    assert (crop[:, :16] == IMAGENET_MEAN).all()
    assert (crop[16:, 16:] == 255).all()


def test_no_antialiasing():
    """Shrunk by three, one-pixel stripes are sampled, where antialiasing would blur them to grey."""
    stripes = np.zeros((96, 96, 3), np.uint8)
    stripes[:, ::2] = 255
    assert set(np.unique(warp(stripes, [[0, 0, 96, 96]], size=32, context=0))) == {0, 255}


def test_the_three_modes_on_a_wide_box():
    image = np.zeros_like(WHITE)
    image[75:125, 100:200] = 255
    stretched, grown, padded = (warp(image, [[100, 75, 200, 125]], mode=m, size=100, context=0)[0] for m in MODES)
    assert (stretched == 255).all()
    assert (grown == image[50:150, 100:200]).all()
    assert (padded[25:75] == 255).all()
    assert (padded[:25] == IMAGENET_MEAN).all()
    assert (padded[75:] == IMAGENET_MEAN).all()


@pytest.mark.parametrize("mode", MODES)
def test_box_mean_fills_with_the_boxs_own_colour(mode):
    image = np.zeros_like(WHITE)
    image[:40, :60], image[:40, 60:120] = (200, 0, 0), (0, 0, 100)
    assert warp(image, [[0, 0, 120, 40]], mode=mode, fill="box-mean")[0, 0, 0].tolist() == [100, 0, 50]


def test_odd_boxes():
    assert warp(WHITE, []).shape == (0, 227, 227, 3)
    outside, point = warp(WHITE, [[400, 400, 500, 500], [7, 7, 7, 7]])
    assert (outside == IMAGENET_MEAN).all()
    assert (point == 255).all()
    with pytest.raises(RcnnError, match="x1 <= x2"):
        warp(WHITE, [[9, 0, 1, 5]])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("context", [0, 6])
def test_the_batched_warp_for_cards_agrees(device, mode, context):
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 256, shape, np.uint8) for shape in [(50, 70, 3), (120, 90, 3)]]
    boxes = rng.uniform([-20, -20, 1, 1], [100, 130, 90, 90], (60, 4)).astype(np.float32)
    boxes[:, 2:] += boxes[:, :2]
    held = DeviceImages(images, np.array([[70, 50], [90, 120]]), torch.device(device))
    for number, image in enumerate(images):
        placement = place(boxes, held.sizes[number], mode=mode, size=48, context=context)
        colours = fill_colours(image, boxes, "box-mean", IMAGENET_MEAN)
        crops = held.warp(held.plan(np.full(len(boxes), number), placement, colours), 48).cpu().numpy()
        expected = warp(image, boxes, mode=mode, size=48, context=context, fill="box-mean")
        assert np.abs(crops.astype(int) - expected).max() <= 1
