import numpy as np
import pytest
import torch

from classic_rcnn import Recipe
from classic_rcnn.data.tiles import views_of
from classic_rcnn.model.postprocess import Prediction
from classic_rcnn.model.tiling import gather

TILED = Recipe.preset(
    "modern", {"pooling.zoom": 1.0, "pooling.overlap": 0.25, "pooling.size": 400, "pooling.image_side": 0}
)


def reported_by(view, boxes, labels):
    """Those of the view's candidates that it answers for, in the pixels of the whole image."""
    zeros, labels = torch.zeros(len(boxes)), torch.from_numpy(labels)
    return gather([view], [Prediction(torch.from_numpy(boxes), zeros, zeros, labels, zeros, zeros)]).with_margins()


def test_only_images_that_tiles_would_magnify_are_cut():
    assert len(views_of(500, 375, TILED)) == 1
    assert len(views_of(4000, 3000, Recipe())) == 1
    assert [view.window for view in views_of(700, 50, TILED)] == [(0, 0, 700, 50), (0, 0, 400, 50), (300, 0, 700, 50)]


def test_the_number_of_tiles_is_bounded():
    assert len(views_of(12_000, 9_000, TILED.override({"pooling.zoom": 4}))) < 650


@pytest.mark.parametrize("size", [(1000, 700), (2011, 401), (650, 1500)])
def test_some_view_answers_for_every_object_whole(size):
    rng = np.random.default_rng(0)
    sides = rng.uniform(4, 300, (2000, 1)) * rng.uniform(0.5, 1, (2000, 2))
    corners = np.clip(rng.uniform(-20, size, (2000, 2)), 0, size - sides)
    boxes, reported = np.hstack([corners, corners + sides]).astype(np.float32), set()
    for view in views_of(*size, TILED):
        local = boxes - view.origin
        whole = np.flatnonzero((local[:, :2] >= 0).all(axis=1) & (local[:, 2:] <= np.add(view.size, 1e-3)).all(axis=1))
        found = reported_by(view, local[whole], whole)
        np.testing.assert_allclose(found.boxes, boxes[found.labels], atol=1e-3)
        reported |= set(found.labels)
    assert len(reported) == len(boxes)


def test_a_tile_does_not_answer_for_what_its_edge_cuts():
    boxes = np.array([[360, 10, 400, 40], [0, 10, 40, 40]], np.float32)
    assert reported_by(views_of(700, 50, TILED)[1], boxes, np.arange(2)).labels.tolist() == [1]


def test_an_image_of_another_size_is_tiled_both_as_it_is_and_as_if_resized():
    recipe = TILED.override({"pooling.image_side": 2000})
    sides = {longer: {view.size[0] for view in views_of(longer, longer, recipe)[1:]} for longer in (2100, 1000, 4000)}
    assert sides == {2100: {400}, 1000: {400, 200}, 4000: {400, 800}}
