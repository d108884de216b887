"""What must hold for any boxes, in warps, NMS and AP. The examples are the same in every run."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from classic_rcnn.boxes import as_boxes, iou
from classic_rcnn.data.dataset import Dataset
from classic_rcnn.detections import Detections
from classic_rcnn.evaluation.metrics import compute_metrics
from classic_rcnn.ops.nms import nms
from classic_rcnn.ops.warping import place, warp

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=HealthCheck)

SIDE = 64
IMAGE = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), dtype=np.uint8)


def box_lists(corner, side, least=1):
    box = st.builds(lambda x, y, w, h: (x, y, x + w, y + h), corner, corner, side, side)
    return st.lists(box, min_size=least, max_size=8).map(as_boxes)


#: On a coarse grid, so that boxes overlap and coincide often.
inside = box_lists(st.sampled_from(range(0, 32, 4)), st.sampled_from(range(8, 33, 4)))
anywhere = box_lists(st.floats(-80, 140), st.floats(0, 200))
geometries = st.fixed_dictionaries(
    {
        "mode": st.sampled_from(["anisotropic", "square-context", "square-pad"]),
        "size": st.integers(16, 40),
        "context": st.integers(0, 7),
    }
)
generators = st.integers(0, 2**16).map(np.random.default_rng)


@seeded
@given(anywhere, geometries)
def test_a_warp_reads_inside_the_image_and_writes_inside_the_crop(boxes, geometry):
    source, target = place(boxes, (SIDE, SIDE), **geometry)
    for corners, limit in ((source, SIDE), (target, geometry["size"])):
        assert corners.min() >= 0 and corners.max() <= limit and (corners[:, :2] <= corners[:, 2:]).all()


@seeded
@given(anywhere, geometries, st.sampled_from(["network-mean", "box-mean"]))
def test_a_crop_depends_on_its_own_box_alone(boxes, geometry, fill):
    alone = [warp(IMAGE, [box], fill=fill, **geometry)[0] for box in boxes]
    np.testing.assert_array_equal(warp(IMAGE, boxes, fill=fill, **geometry), alone)


@seeded
@given(anywhere, geometries)
def test_a_warp_invents_no_colour(boxes, geometry):
    crops = warp(np.full_like(IMAGE, 200), boxes, mean=(7, 7, 7), **geometry)
    assert set(np.unique(crops)) <= {7, 200}


@seeded
@given(inside, geometries, st.integers(1, 9))
def test_a_crop_moves_with_its_image(boxes, geometry, shift):
    def crops(margin):
        return warp(np.pad(IMAGE, [(margin, margin), (margin, margin), (0, 0)]), boxes + margin, **geometry)

    np.testing.assert_array_equal(crops(128), crops(128 + shift))


@seeded
@given(inside, generators, st.sampled_from([0, 0.25, 0.3, 0.5, 1]))
def test_nms_keeps_exactly_what_no_better_survivor_overlaps(boxes, rng, threshold):
    scores = rng.integers(-2, 3, len(boxes)).astype(float)
    kept = nms(boxes, scores, threshold).tolist()
    ranked = sorted(range(len(boxes)), key=lambda index: -scores[index])
    assert kept == [index for index in ranked if index in kept]
    for rank, index in enumerate(ranked):
        better = [other for other in ranked[:rank] if other in kept]
        assert (index in kept) == (iou(boxes[[index]], boxes[better]) <= threshold).all()
    assert nms(boxes[kept], scores[kept], threshold).tolist() == list(range(len(kept)))


@st.composite
def scenes(draw):
    """A data set, and detections with distinct scores: some near its objects, some anywhere."""
    truths, rng = draw(st.lists(inside, min_size=1, max_size=3)), draw(generators)
    labels = [rng.integers(0, 2, len(boxes)) for boxes in truths]
    detections = []
    for boxes, own in zip(truths, labels, strict=True):
        rows, strays = rng.integers(0, len(boxes), len(boxes)), draw(inside)
        found = as_boxes(np.vstack([boxes[rows] + rng.uniform(-3, 3, (len(rows), 4)), strays]))
        detections.append(Detections(found, rng.random(len(found)), np.r_[own[rows], rng.integers(0, 2, len(strays))]))
    return Dataset.from_arrays([IMAGE] * len(truths), truths, labels, ["cat", "dog"]), detections


def aps(data, detections):
    metrics = compute_metrics(data, detections)
    return np.array([metrics["voc07"]["mAP"], metrics["voc12"]["mAP"], metrics["coco"]["AP"]])


@seeded
@given(scenes())
def test_ap_depends_on_the_ranking_alone(scene):
    data, detections = scene
    figures = aps(data, detections)
    assert figures.min() >= 0 and figures.max() <= 1 + 1e-12
    turned = [replace(found, scores=3 * found.scores - 5).select(np.arange(len(found))[::-1]) for found in detections]
    assert aps(data.subset(range(len(data))[::-1]), turned[::-1]) == pytest.approx(figures)


@seeded
@given(scenes())
def test_a_false_detection_never_helps_and_costs_nothing_in_last_place(scene):
    data, (first, *rest) = scene

    def with_false(score):
        false = Detections(as_boxes([[62, 62, 64, 64]]), np.array([score]), data[0].labels[:1])
        return aps(data, [Detections.concatenate([first, false]), *rest])

    figures = aps(*scene)
    assert with_false(-1.0) == pytest.approx(figures)
    assert (with_false(2.0) <= figures + 1e-12).all()


@seeded
@given(inside)
def test_the_objects_themselves_score_one(boxes):
    boxes = np.unique(boxes, axis=0)
    data = Dataset.from_arrays([IMAGE], [boxes], [[0] * len(boxes)])
    assert aps(data, [Detections(boxes, np.ones(len(boxes)), data[0].labels)]) == pytest.approx([1, 1, 1])
