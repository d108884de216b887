import numpy as np
import pytest

from classic_rcnn.boxes import as_boxes
from classic_rcnn.evaluation.metrics import compute_metrics
from classic_rcnn.evaluation.mistakes import FALSE_POSITIVES, MISSES, Cause, find_mistakes

BOX, LOOSE, BESIDE, FAR = [0, 0, 100, 100], [0, 0, 100, 40], [45, 0, 145, 100], [500, 500, 600, 600]
CAT, DOG = {"box": BOX}, {"box": BOX, "label": 1}


@pytest.fixture
def explain(make_dataset, found):
    """One image's mistakes of some causes, each as (cause, detection, object)."""

    def run(causes, objects, detections, proposals=(BOX,), nms_iou=0.3):
        data = make_dataset(objects, classes=("cat", "dog"))
        mistakes = find_mistakes(data, [found(*detections)], [as_boxes(proposals)], min_score=0.5, nms_iou=nms_iou)
        own = mistakes.of(*causes)
        return list(zip(own.causes.tolist(), own.detections.tolist(), own.objects.tolist(), strict=True))

    return run


@pytest.mark.parametrize(
    ("objects", "detections", "expected"),
    [
        ([CAT], [(LOOSE, 0.5)], [(Cause.LOCALISATION, 0, 0)]),
        ([CAT], [(LOOSE, 0.49)], []),
        ([CAT], [(BOX, 0.6), (BOX, 0.9)], [(Cause.DUPLICATE, 0, 0)]),
        ([DOG], [(LOOSE, 0.9)], [(Cause.OTHER_CLASS, 0, 0)]),
        ([{"box": BESIDE}, DOG], [(BOX, 0.9)], [(Cause.OTHER_CLASS, 0, 1)]),
        ([DOG, CAT], [(LOOSE, 0.9)], [(Cause.LOCALISATION, 0, 1)]),
        ([CAT], [([0, 0, 100, 9], 0.9)], [(Cause.BACKGROUND, 0, -1)]),
        ([], [(FAR, 0.9)], [(Cause.BACKGROUND, 0, -1)]),
        ([CAT | {"difficult": True}], [(BOX, 0.9), (BOX, 0.8), (LOOSE, 0.7)], [(Cause.LOCALISATION, 2, 0)]),
        ([CAT | {"crowd": True}], [([0, 0, 9, 9], 0.9)], []),
        ([DOG | {"crowd": True}], [([0, 0, 9, 9], 0.9)], [(Cause.OTHER_CLASS, 0, 0)]),
        ([DOG | {"crowd": True}, CAT], [(LOOSE, 0.9)], [(Cause.LOCALISATION, 0, 1)]),
    ],
)
def test_why_a_detection_is_false(explain, objects, detections, expected):
    assert explain(FALSE_POSITIVES, objects, detections) == expected


@pytest.mark.parametrize(
    ("objects", "detections", "proposals", "expected"),
    [
        ([CAT], [], [], [(Cause.NEVER_PROPOSED, -1, 0)]),
        ([CAT], [(LOOSE, 0.9)], [LOOSE, FAR], [(Cause.NEVER_PROPOSED, 0, 0)]),
        ([CAT], [(BOX, 0.9)], [LOOSE], []),
        ([CAT], [(BOX, 0.4)], [LOOSE], [(Cause.LOW_SCORE, 0, 0)]),
        ([CAT], [(FAR, 0.9), (BOX, 0.1), (BOX, 0.4)], [BOX], [(Cause.LOW_SCORE, 2, 0)]),
        ([CAT], [(FAR, 0.1), (LOOSE, 0.9)], [BOX], [(Cause.BADLY_PLACED, 1, 0)]),
        ([CAT, {"box": LOOSE, "label": 1}], [(LOOSE, 0.9), (LOOSE, 0.9, 1)], [BOX], [(Cause.BADLY_PLACED, 0, 0)]),
        ([CAT, {"box": BESIDE}], [(BESIDE, 0.9)], [BOX], [(Cause.NEIGHBOUR, 0, 0)]),
        ([CAT], [(LOOSE, 0.4), (BOX, 0.9, 1)], [BOX], [(Cause.NO_BOX_LEFT, -1, 0)]),
        ([CAT], [], [[0, 0, 200, 100]], [(Cause.NO_BOX_LEFT, -1, 0)]),  # IoU 0.5, with its centre on the edge
        ([CAT | {"difficult": True}, DOG | {"crowd": True}], [], [], []),
    ],
)
def test_why_an_object_is_missed(explain, objects, detections, proposals, expected):
    assert explain(MISSES, objects, detections, proposals) == expected


def test_a_neighbour_that_nms_would_spare_is_not_blamed(explain):
    assert explain(MISSES, [CAT, {"box": BESIDE}], [(BESIDE, 0.9)], nms_iou=0.4) == [(Cause.NO_BOX_LEFT, -1, 0)]


@pytest.mark.parametrize("min_score", [0, 0.5, 2])
def test_the_counts_add_up_to_the_metrics(make_dataset, found, min_score):
    rng = np.random.default_rng(0)

    def boxes(most):
        corners = 10 * rng.integers(0, 6, (rng.integers(most), 2))
        return np.hstack([corners, corners + 10 * rng.integers(2, 5, corners.shape)])

    def flags():
        return {"label": rng.integers(2), "difficult": rng.random() < 0.1, "crowd": rng.random() < 0.1}

    data = make_dataset(*([{"box": box} | flags() for box in boxes(9)] for _ in range(60)), classes=("cat", "dog"))
    detections = [found(*((box, rng.integers(5) / 4, rng.integers(2)) for box in boxes(30))) for _ in data]
    proposals = [as_boxes(boxes(60)) for _ in data]
    mistakes = find_mistakes(data, detections, proposals, min_score=min_score, nms_iou=0.3)
    counts = compute_metrics(data, detections, min_score)["at_threshold"]
    assert (len(mistakes.of(*FALSE_POSITIVES)), len(mistakes.of(*MISSES))) == (counts["FP"], counts["FN"])
    assert min_score != 0.5 or set(mistakes.causes) == set(Cause)
