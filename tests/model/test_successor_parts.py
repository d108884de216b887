import numpy as np
import pytest
import torch
from torch import nn

from classic_rcnn import RcnnError, Recipe
from classic_rcnn.boxes import centres, sizes
from classic_rcnn.data.resizing import input_size
from classic_rcnn.model.backbones import SharedBackbone
from classic_rcnn.model.build import build
from classic_rcnn.model.convnet import published_convnet
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.parts import FeatureMap
from classic_rcnn.model.proposers import AnchorOutputs, RegionProposalNetwork, anchor_grid
from classic_rcnn.recipe.settings import Rpn

#: The network sees this image at its own size when ``roi.size`` is 160.
IMAGE = InputImage.of(np.zeros((160, 160, 3), np.uint8))


def shared_backbone(name):
    return SharedBackbone(published_convnet(name), 600)


def roi_features(pooling):
    settings = {"features.method": "roi", "features.backbone": "test_resnet", "roi.size": 160, "roi.pooling": pooling}
    return build(Recipe().override(settings), 2).features


def test_anchors_are_the_originals():
    anchors = anchor_grid(Rpn(), 16, 2, 3, torch.device("cpu")).reshape(2, 3, 9, 4)
    expected = [[w * k, h * k] for w, h in ((184, 96), (128, 128), (88, 176)) for k in (1, 2, 4)]
    assert sizes(anchors[1, 2]).tolist() == expected
    # Pixel 7.5, counted from the middle of the first pixel, is 8 from its edge.
    assert centres(anchors[1, 2]).tolist() == [[8 + 16 * 2, 8 + 16 * 1]] * 9


def test_the_rpns_outputs_are_in_the_anchors_order():
    rpn = RegionProposalNetwork(1, 16, Recipe())
    rpn.head.conv = nn.Identity()
    rpn.head.cls_logits.weight.data[:, 0, 0, 0] = torch.arange(9.0)
    rpn.head.bbox_pred.weight.data[:, 0, 0, 0] = torch.arange(36.0)
    feature_map = torch.zeros(2, 3, 1)
    feature_map[1, 0] = 1
    [(anchors, logits, offsets)] = rpn.score_anchors([FeatureMap(feature_map)])
    assert anchors[logits.argmax()].tolist() == [8 - 176, 24 - 352, 8 + 176, 24 + 352]
    assert offsets[logits.argmax()].tolist() == [32, 33, 34, 35]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_proposals_are_moved_clipped_filtered_suppressed_and_cut(device):
    anchors = torch.tensor([[0.0, 0, 40, 40], [1, 0, 41, 40], [90, 0, 130, 40], [50, 50, 90, 90], [0, 60, 40, 99]])
    logits, offsets = torch.tensor([3.0, 2.9, 9, 2, 1]), torch.zeros(5, 4)
    offsets[3, 0] = 0.5
    outputs = AnchorOutputs(anchors.to(device), logits.to(device), offsets.to(device))

    def proposals(min_size, limit):
        recipe = Recipe().override({"roi.size": 100, "proposals.min_size": min_size, "proposals.limit": limit})
        return RegionProposalNetwork(4, 16, recipe).eval().to(device).proposals(outputs, (100, 100))

    assert proposals(16, 2).tolist() == [[0, 0, 40, 40], [70, 50, 100, 90]]
    assert len(proposals(16, 0)) == 3
    assert proposals(50, 2).shape == (0, 4)


@pytest.mark.parametrize(
    ("size", "expected"), [((500, 375), (800, 600)), ((333, 500), (600, 901)), ((500, 100), (1000, 200))]
)
def test_the_short_side_is_600_unless_the_long_would_pass_1000(size, expected):
    assert input_size(size, 600) == expected


@pytest.mark.parametrize(("name", "channels", "grid"), [("alexnet", 256, 6), ("vgg11", 512, 7), ("resnet18", 256, 7)])
def test_each_cell_is_centred_where_pooling_takes_it_to_be(name, channels, grid):
    """With AlexNet's stock padding, the centre would be 15 pixels further on."""
    backbone = shared_backbone(name).eval()
    for parent in list(backbone.modules()):  # make it linear and symmetric, so that a cell's gradient is its field
        for child, layer in parent.named_children():
            if isinstance(layer, nn.MaxPool2d):
                parent.add_module(child, nn.AvgPool2d(layer.kernel_size, layer.stride, layer.padding))
            elif isinstance(layer, nn.ReLU | nn.BatchNorm2d):
                parent.add_module(child, nn.Identity())
            elif isinstance(layer, nn.Conv2d):
                nn.init.constant_(layer.weight, 1 / layer.weight[0].numel()).requires_grad_(False)
    backbone.convnet.normalised = lambda pixels: pixels
    pixels = torch.zeros((1, 3, 32, 320), requires_grad=True)
    feature_map = backbone.convnet(pixels)
    feature_map[..., 10].sum().backward()
    field = pixels.grad.sum(dim=(0, 1, 2))
    assert (feature_map.shape, backbone.grid) == ((1, channels, 2, 20), grid)
    centre = (field @ (torch.arange(320) + 0.5) / field.sum()).item()
    assert centre == pytest.approx(160 + backbone.first_centre, abs=0.01)


@pytest.mark.parametrize(
    ("name", "first"), [("alexnet", "features.3"), ("vgg11", "features.6"), ("resnet18", "layer2.0.conv1")]
)
def test_the_first_layers_and_the_batch_norms_do_not_learn(name, first):
    backbone = shared_backbone(name)
    backbone.freeze([])
    learning = [key for key, parameter in backbone.convnet.body.named_parameters() if parameter.requires_grad]
    assert learning[0] == f"{first}.weight"
    assert not any(".bn" in key for key in learning)


def test_other_backbones_are_refused():
    with pytest.raises(RcnnError, match="alexnet, a VGG or a ResNet"):
        shared_backbone("test_vit")


def test_max_pooling_takes_whole_cells_with_both_ends():
    features, feature_map = roi_features("max"), torch.arange(100.0).view(10, 10, 1)
    boxes = torch.tensor([[16.0, 32, 113, 129], [23, 24, 24, 25]])
    assert features.to_cells(IMAGE, boxes).tolist() == [[1, 2, 7, 8], [1, 2, 1, 2]]
    pooled = features.pool5([IMAGE], [FeatureMap(feature_map)], [boxes])
    assert torch.equal(pooled[0].view(7, 7), feature_map[2:9, 1:8, 0])
    assert set(pooled[1].tolist()) == {21}


def test_roi_align_reads_the_map_under_the_box():
    columns, box = torch.arange(10.0).expand(10, 10)[:, :, None], torch.tensor([[0.5 + 24, 40, 0.5 + 136, 90]])
    pooled = roi_features("align").pool5([IMAGE], [FeatureMap(columns)], [box])
    assert pooled.view(7, 7)[3].tolist() == pytest.approx([2, 3, 4, 5, 6, 7, 8])
