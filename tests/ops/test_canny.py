import numpy as np
import pytest

from classic_rcnn.boxes import as_boxes
from classic_rcnn.ops.canny import snap_to_edges


@pytest.fixture
def image():
    pixels = np.full((200, 300, 3), 40, np.uint8)
    pixels[50:150, 100:250] = 220
    return pixels


@pytest.mark.parametrize("zoom", [1, 6])
def test_each_side_moves_to_the_edge_nearby(image, zoom):
    large = image.repeat(zoom, axis=0).repeat(zoom, axis=1)
    moved = snap_to_edges(large, zoom * as_boxes([[92, 56, 243, 157]]))
    assert moved[0] / zoom == pytest.approx([100, 50, 250, 150], abs=0.6)


def test_the_stronger_of_two_edges_wins_over_the_nearer(image):
    image[50:150, 88:100] = 90
    assert snap_to_edges(image, as_boxes([[90, 50, 250, 150]]))[0, 0] == pytest.approx(100, abs=0.6)


def test_a_side_with_no_edge_near_or_at_the_border_stays(image):
    boxes = as_boxes([[130, 70, 200, 120], [0, 0, 300, 200], [10, 10, 10.5, 10.5]])
    assert np.array_equal(snap_to_edges(image, boxes), boxes)
