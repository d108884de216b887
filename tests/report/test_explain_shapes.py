"""The table of shapes in docs/explain.md, against the real networks."""

from pathlib import Path

import pytest
import torch
from skimage import data

from classic_rcnn import Detector, Recipe
from classic_rcnn.features.network import RegionNetwork, seeded
from classic_rcnn.features.warped import WarpedExtractor
from classic_rcnn.heads import Heads, Linear
from classic_rcnn.report.explain.tensors import tensors_of
from classic_rcnn.report.explain.trace import follow
from classic_rcnn.successors.extractor import RoiExtractor
from classic_rcnn.successors.network import RoiNetwork

CLASSES = [f"class {n}" for n in range(20)]
SETTINGS = {"features.backbone": "alexnet", "features.precision": "fp32", "roi.size": 600}
#: These bear only on the number of boxes, and are the paper's or quick.
BOXES = {
    "proposals.limit": 3,
    "proposals.mode": "single",
    "proposals.size": 64,
    "proposals.min_size": 16,
    "rpn.smallest_anchor": 128,
    "rpn.largest_anchor": 512,
    "nms.iou": 0.3,
    "nms.max_candidates": 2,
    "nms.min_margin": "none",
}


def documented(preset):
    text = (Path(__file__).parents[2] / "docs" / "explain.md").read_text(encoding="utf-8")
    lines = text[text.index("| Array |") :].partition("\n\n")[0].splitlines()
    header, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines)
    column = header.index(preset)
    return [(row[0], row[column].split(" \N{MULTIPLICATION SIGN} ")) for row in rows if row[column]]


def untrained(recipe):
    with seeded(0):
        network = (RoiNetwork if recipe.features.method == "roi" else RegionNetwork).of(recipe, "fc7")
    network.dense.requires_grad_(False)
    for parameter in network.dense.parameters():
        parameter.zero_()
    cpu = torch.device("cpu")
    is_roi = isinstance(network, RoiNetwork)
    extractor = RoiExtractor(network, recipe, cpu) if is_roi else WarpedExtractor(network, {}, recipe, cpu)
    classifier = Linear.zeros(len(CLASSES) + (recipe.classifier == "softmax"), extractor.top_width)
    read = extractor.top_width if recipe.refinement == "head" else extractor.pool5_width
    heads = Heads.uncalibrated(classifier, Linear.zeros(4 * len(CLASSES), read), len(CLASSES))
    return Detector(CLASSES, recipe, extractor, heads)


@pytest.mark.parametrize("preset", ["paper", "fast-rcnn", "faster-rcnn"])
def test_the_documented_shapes_are_the_networks(preset):
    trace = follow(untrained(Recipe.preset(preset, SETTINGS | BOXES)), data.astronaut()[:375, :500], min_score=0)
    counts = {"N": 3, "M": 2 * len(CLASSES), "S": len(trace.final), "D": len(trace.detections)}
    expected = [(name, tuple(counts.get(side) or int(side) for side in shape)) for name, shape in documented(preset)]
    assert list(tensors_of(trace).shapes.items()) == expected
