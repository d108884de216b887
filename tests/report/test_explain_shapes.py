"""The table of shapes in docs/explain.md, against the real networks."""

from pathlib import Path

import pytest
import torch
from skimage import data

from classic_rcnn import Detector, Recipe
from classic_rcnn.model.build import build
from classic_rcnn.model.heads import Linear
from classic_rcnn.ops.seeding import seeded
from classic_rcnn.report.explain.tensors import tensors_of
from classic_rcnn.report.explain.trace import follow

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
        model = build(recipe, len(CLASSES)).requires_grad_(False)
    for parameter in model.network.dense.parameters():
        parameter.zero_()
    classifier = Linear.zeros(len(CLASSES) + (recipe.classifier == "softmax"), model.features.width)
    read = model.features.width if recipe.refinement == "head" else model.features.pool5_width
    weights = classifier.arrays("classifier") | Linear.zeros(4 * len(CLASSES), read).arrays("regressors")
    model.load_heads(weights)
    return Detector(CLASSES, recipe, model.accelerate(torch.device("cpu")), weights)


@pytest.mark.parametrize("preset", ["paper", "fast-rcnn", "faster-rcnn"])
def test_the_documented_shapes_are_the_networks(preset):
    trace = follow(untrained(Recipe.preset(preset, SETTINGS | BOXES)), data.astronaut()[:375, :500], min_score=0)
    counts = {"N": 3, "M": 2 * len(CLASSES), "S": len(trace.final), "D": len(trace.detections)}
    expected = [(name, tuple(counts.get(side) or int(side) for side in shape)) for name, shape in documented(preset)]
    assert list(tensors_of(trace).shapes.items()) == expected
