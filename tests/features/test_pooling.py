import numpy as np
import pytest
import torch
import torchvision

from classic_rcnn.features.pooling import roi_align, summed_area


def pooled(feature_map, boxes, grid):
    rows = np.empty((len(boxes), grid * grid * feature_map.shape[2]), np.float32)
    roi_align(summed_area(feature_map), np.array(boxes, np.float32), grid, rows)
    return rows.reshape(len(boxes), grid, grid, -1)


@pytest.mark.parametrize("grid", [1, 4])
def test_it_is_torchvisions_roi_align_with_many_samples(grid):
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
