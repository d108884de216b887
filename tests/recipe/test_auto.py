import numpy as np

from classic_rcnn import Dataset, Recipe
from classic_rcnn.recipe.auto import derive

MODERN = Recipe.preset("modern")


def grid_of(side, step, count, size):
    """One image with ``count`` x ``count`` square objects."""
    corners = np.mgrid[:count, :count].reshape(2, -1).T * step
    image = np.zeros((size[1], size[0], 3), np.uint8)
    return Dataset.from_arrays([image], [np.hstack([corners, corners + side])], [[0] * count**2])


def test_large_objects_need_no_tiles_however_large_the_photograph():
    chosen = derive(grid_of(600, 900, 2, (4000, 3000)), MODERN.override({"proposals.min_size": "auto"}))
    assert (chosen["pooling.zoom"], chosen["proposals.min_size"], chosen["nms.iou"]) == (0, 20, 0.4)


def test_small_objects_are_tiled_at_a_zoom_that_a_slightly_different_set_shares():
    first, second = (derive(grid_of(side, 240, 12, (4000, 3000)), MODERN) for side in (46, 52))
    assert first["pooling.zoom"] == second["pooling.zoom"] == 0.707
    assert first["pooling.overlap"] * 518 / 0.707 > 46


def test_crowds_raise_the_caps_and_overlaps_the_nms_threshold():
    chosen = derive(grid_of(60, 23, 10, (400, 400)), MODERN)
    assert chosen["nms.iou"] == 0.45
    assert chosen["nms.max_candidates"] >= 1000
    assert chosen["proposals.limit"] == 600


def test_a_value_that_the_user_set_stays():
    data = grid_of(60, 23, 10, (400, 400))
    assert "nms.iou" not in derive(data, MODERN.override({"nms.iou": 0.2}))
    assert derive(data, Recipe()) == {}


def test_smaller_objects_never_get_a_smaller_input_and_tiles_come_last():
    chosen = [derive(grid_of(side, 240, 3, (1000, 750)), MODERN) for side in range(120, 9, -5)]
    seen_at = [1000 * one["pooling.zoom"] or one["pooling.size"] for one in chosen]
    assert seen_at == sorted(seen_at)
    assert {518, 728} <= set(seen_at)
    assert all(side * size / 1000 >= 22 for side, size in zip(range(120, 9, -5), seen_at, strict=True))
    assert [one["pooling.image_side"] for one in (chosen[0], chosen[-1])] == [0, 1000]
