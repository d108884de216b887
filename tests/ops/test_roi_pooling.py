import numpy as np
import pytest
import torch
import torchvision

from classic_rcnn.ops.roi_pooling import _on_tensors, roi_pool
from classic_rcnn.ops.seeding import seeded


def pooled(feature_map, boxes, grid):
    rows = roi_pool(torch.tensor(feature_map).float(), torch.tensor(boxes).float(), grid, "mean")
    return rows.numpy().reshape(len(boxes), grid, grid, -1)


@pytest.mark.parametrize("grid", [1, 4])
def test_the_mean_is_torchvisions_roi_align_with_many_samples(grid):
    rng = np.random.default_rng(0)
    feature_map = rng.normal(size=(9, 13, 5)).astype(np.float32)
    boxes = rng.uniform([0.5, 0.5, 0.6, 0.6], [6, 4, 6, 4], (30, 4)).astype(np.float32)
    boxes[:, 2:] += boxes[:, :2]
    maps = torch.from_numpy(feature_map).permute(2, 0, 1)[None]
    expected = torchvision.ops.roi_align(maps, [torch.from_numpy(boxes)], grid, sampling_ratio=48, aligned=True)
    np.testing.assert_allclose(pooled(feature_map, boxes, grid), expected.permute(0, 2, 3, 1), atol=3e-3)


def test_the_map_is_zero_beyond_its_edges():
    cells = pooled(np.ones((4, 4, 1)), [[-40, -40, 8, 8], [100, 100, 120, 120]], 2)[..., 0]
    np.testing.assert_allclose(cells, [[[0, 0], [0, 16 / 24**2]], [[0, 0], [0, 0]]], atol=1e-6)


@pytest.mark.parametrize("grid", [6, 7])
@pytest.mark.parametrize("least", [0, -torch.inf], ids=["after a ReLU", "with negative values"])
def test_the_kernel_for_max_equals_the_tensor_path_and_torchvision(grid, least):
    """Some boxes are upside down, and some reach past the map, where a bin may be empty."""
    with seeded(grid):
        feature_map = torch.randn(38, 63, 5).clamp(min=least)
        corners = torch.randint(0, 45, (500, 2))
        cells = torch.hstack([corners, corners + torch.randint(-1, 50, (500, 2))]).float()
    rows = roi_pool(feature_map, cells, grid, "max")
    assert torch.equal(rows, _on_tensors(feature_map, cells, grid, "max"))
    assert torch.equal(rows, torchvision.ops.roi_pool(feature_map.permute(2, 0, 1)[None], [cells], grid).flatten(1))
    assert (rows.min() < 0) == (least < 0)


@pytest.mark.parametrize("grid", [1, 4, 10])
def test_the_kernel_for_mean_equals_the_tensor_path(grid):
    """The boxes lie inside the map, across its edges and beyond them."""
    with seeded(grid):
        feature_map, corners = torch.randn(9, 13, 5), 20 * torch.rand(200, 2) - 5
        boxes = torch.hstack([corners, corners + 0.5 + 12 * torch.rand(200, 2)])
    expected = _on_tensors(feature_map, boxes, grid, "mean")
    np.testing.assert_allclose(roi_pool(feature_map, boxes, grid, "mean"), expected, atol=1e-3)
