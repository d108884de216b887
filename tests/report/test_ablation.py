import numpy as np
import pytest

from classic_rcnn import Recipe
from classic_rcnn.data.splits import Splits
from classic_rcnn.experiments.studies import grid
from classic_rcnn.report.ablation import Ablation, Row


@pytest.mark.parametrize(
    ("images", "copies", "verdicts"),
    [(30, 1, ["better", "worse"]), (4, 1, ["too few images"] * 2), (4, 10, ["too few images"] * 2)],
)
def test_a_verdict_needs_enough_distinct_images(images, copies, verdicts, make_blobs):
    test = make_blobs(images).subset(list(range(images)) * copies)
    study = grid(Recipe(), {"nms.iou": ["0.3", "0.4", "0.5"]})
    rows = [
        Row(variant, metrics={"voc07": {"mAP": score}}, resampled=np.full(10, score))
        for variant, score in zip(study.variants, (0.5, 0.7, 0.3), strict=True)
    ]
    ablation = Ablation(study, rows, Splits(make_blobs(2, seed=1), test, "train", "val", []), Recipe())
    assert [ablation.difference(row).verdict for row in rows] == ["baseline", *verdicts]
