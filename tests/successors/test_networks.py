import numpy as np
import pytest
import torch
from torch import nn

from classic_rcnn import RcnnError, Recipe
from classic_rcnn.boxes import centres, sizes
from classic_rcnn.features.network import seeded
from classic_rcnn.recipe.settings import Rpn
from classic_rcnn.successors.max_pooling import roi_max_pool
from classic_rcnn.successors.network import RoiNetwork
from classic_rcnn.successors.rpn import ProposalNetwork
from classic_rcnn.successors.trunk import Trunk, input_size


def network_with(**roi):
    return RoiNetwork(Recipe().override({"features": {"method": "roi", "backbone": "test_resnet"}, "roi": roi}))


def test_anchors_are_the_originals():
    anchors = ProposalNetwork(4, Rpn()).anchors(2, 3).reshape(2, 3, 9, 4)
    expected = [[w * k, h * k] for w, h in ((184, 96), (128, 128), (88, 176)) for k in (1, 2, 4)]
    assert sizes(anchors[1, 2]).tolist() == expected
    # Pixel 7.5, counted from the middle of the first pixel, is 8 from its edge.
    assert centres(anchors[1, 2]).tolist() == [[8 + 16 * 2, 8 + 16 * 1]] * 9


def test_the_rpns_outputs_are_in_the_anchors_order():
    rpn = ProposalNetwork(1, Rpn())
    rpn.head.conv = nn.Identity()
    rpn.head.cls_logits.weight.data[:, 0, 0, 0] = torch.arange(9.0)
    rpn.head.bbox_pred.weight.data[:, 0, 0, 0] = torch.arange(36.0)
    feature_map = torch.zeros(1, 1, 2, 3)
    feature_map[0, 0, 1, 0] = 1
    logits, offsets = rpn(feature_map)
    assert rpn.anchors(2, 3)[logits.argmax()].tolist() == [8 - 176, 24 - 352, 8 + 176, 24 + 352]
    assert offsets[logits.argmax()].tolist() == [32, 33, 34, 35]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_proposals_are_moved_clipped_filtered_suppressed_and_cut(device):
    anchors = np.array([[0, 0, 40, 40], [1, 0, 41, 40], [90, 0, 130, 40], [50, 50, 90, 90], [0, 60, 40, 99]], "f4")
    offsets = torch.zeros(5, 4, device=device)
    offsets[3, 0] = 0.5
    logits, rpn = torch.tensor([3.0, 2.9, 9, 2, 1], device=device), ProposalNetwork(4, Rpn())
    assert rpn.proposals(anchors, logits, offsets, (100, 100), 16, 2).tolist() == [[0, 0, 40, 40], [70, 50, 100, 90]]
    assert len(rpn.proposals(anchors, logits, offsets, (100, 100), 16, 0)) == 3
    assert rpn.proposals(anchors, logits, offsets, (100, 100), 50, 2).shape == (0, 4)


@pytest.mark.parametrize(
    ("size", "expected"), [((500, 375), (800, 600)), ((333, 500), (600, 901)), ((500, 100), (1000, 200))]
)
def test_the_short_side_is_600_unless_the_long_would_pass_1000(size, expected):
    assert input_size(size, 600) == expected


@pytest.mark.parametrize(("name", "channels", "grid"), [("alexnet", 256, 6), ("vgg11", 512, 7), ("resnet18", 256, 7)])
def test_each_cell_is_centred_where_pooling_takes_it_to_be(name, channels, grid):
    """The padding trap: with AlexNet's stock padding, the centre would be 15 pixels further on."""
    trunk = Trunk(name).eval()
    for parent in list(trunk.modules()):  # make it linear and symmetric, so that a cell's gradient is its field
        for child, layer in parent.named_children():
            if isinstance(layer, nn.MaxPool2d):
                parent.add_module(child, nn.AvgPool2d(layer.kernel_size, layer.stride, layer.padding))
            elif isinstance(layer, nn.ReLU | nn.BatchNorm2d):
                parent.add_module(child, nn.Identity())
            elif isinstance(layer, nn.Conv2d):
                nn.init.constant_(layer.weight, 1 / layer.weight[0].numel()).requires_grad_(False)
    trunk._normalised = lambda pixels: pixels
    pixels = torch.zeros((1, 3, 32, 320), requires_grad=True)
    feature_map = trunk(pixels)
    feature_map[..., 10].sum().backward()
    field = pixels.grad.sum(dim=(0, 1, 2))
    assert (feature_map.shape, trunk.grid) == ((1, channels, 2, 20), grid)
    assert (field @ (torch.arange(320) + 0.5) / field.sum()).item() == pytest.approx(160 + trunk.first_centre, abs=0.01)


@pytest.mark.parametrize(
    ("name", "first"), [("alexnet", "features.3"), ("vgg11", "features.6"), ("resnet18", "layer2.0.conv1")]
)
def test_the_first_layers_and_the_batch_norms_do_not_learn(name, first):
    trunk = Trunk(name).train()
    trunk.freeze([])
    learning = [key for key, parameter in trunk.body.named_parameters() if parameter.requires_grad]
    assert learning[0] == f"{first}.weight"
    assert not any(".bn" in key for key in learning)
    assert not any(layer.training for layer in trunk.modules())


def test_other_backbones_are_refused():
    with pytest.raises(RcnnError, match="alexnet, a VGG or a ResNet"):
        Trunk("test_vit")


def test_max_pooling_takes_whole_cells_with_both_ends():
    network, feature_map = network_with(), torch.arange(100.0).view(1, 1, 10, 10)
    cells = network.to_cells(np.array([[16, 32, 113, 129], [23, 24, 24, 25]], "f4"))
    assert cells.tolist() == [[1, 2, 7, 8], [1, 2, 1, 2]]
    pooled = network.pool5(feature_map, cells)
    assert torch.equal(pooled[0].view(7, 7), feature_map[0, 0, 2:9, 1:8])
    assert set(pooled[1].tolist()) == {21}


def test_roi_align_reads_the_map_under_the_box():
    network, columns = network_with(pooling="align"), torch.arange(10.0).expand(1, 1, 10, 10)
    pooled = network.pool5(columns, network.to_cells(np.array([[0.5 + 24, 40, 0.5 + 136, 90]], "f4")))
    assert pooled.view(7, 7)[3].tolist() == pytest.approx([2, 3, 4, 5, 6, 7, 8])


@pytest.mark.parametrize("grid", [6, 7])
def test_pooling_for_detection_equals_torchvisions(grid):
    from torchvision.ops import roi_pool

    with seeded(grid):
        feature_map = torch.randn(38, 63, 5).relu()
        corners = torch.randint(0, 45, (500, 2))
        cells = torch.hstack([corners, corners + torch.randint(-1, 50, (500, 2))]).float()
    expected = roi_pool(feature_map.permute(2, 0, 1)[None], [cells], grid).flatten(1)
    assert np.array_equal(roi_max_pool(feature_map.numpy(), cells.numpy(), grid), expected)
