import json
import subprocess
import sys

import pytest

from classic_rcnn import RcnnError
from classic_rcnn.evaluation.metrics import compute_metrics

A, B = [0, 0, 10, 10], [50, 50, 60, 60]


def test_classes_without_detections_score_zero_and_those_without_objects_are_left_out(make_dataset, found):
    objects = [{"box": A}, {"box": B, "label": 1}, {"box": B, "label": 3, "difficult": True}]
    dataset = make_dataset(objects, classes=["cat", "dog", "owl", "elk"])
    metrics = compute_metrics(dataset, [found((A, 0.5), (B, 0.9, 2), (B, 0.49), (B, 0.9, 3))])
    assert metrics["voc07"] == metrics["voc12"] == {"mAP": 0.5, "per_class": {"cat": 1, "dog": 0}}
    assert metrics["coco"]["AP"] == 0.5
    assert metrics["at_threshold"] == {
        "min_score": 0.5, "TP": 1, "FP": 1, "FN": 1, "precision": 0.5, "recall": 0.5,
    }  # fmt: skip
    assert metrics["notes"] == ["Left out of the means, having no objects to find: owl, elk."]
    assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics


def test_each_class_is_counted_at_its_own_threshold(make_dataset, found):
    dataset = make_dataset([{"box": A}, {"box": B}, {"box": B, "label": 1}], classes=["cat", "dog"])
    detections = [found((A, 0.3), (B, 0.1), (B, 0.6, 1), (A, 0.5, 1), (A, 0.4, 1))]
    metrics = compute_metrics(dataset, detections, {"cat": 0.3})
    assert metrics["counts"] == {"cat": {"true": 2, "found": 1}, "dog": {"true": 1, "found": 2}}
    assert [metrics["at_threshold"][key] for key in ("min_score", "TP", "FP")] == [{"cat": 0.3, "dog": 0.5}, 2, 1]
    assert compute_metrics(dataset, detections, {"cat": 0.5}) == compute_metrics(dataset, detections, 0.5)


def test_no_detections_at_all_give_zeros(make_dataset, found):
    metrics = compute_metrics(make_dataset([{"box": A}], []), [found(), found()])
    assert metrics["voc07"]["mAP"] == metrics["voc12"]["mAP"] == 0
    assert set(metrics["coco"].values()) == {0, None}
    assert metrics["at_threshold"]["precision"] == metrics["at_threshold"]["recall"] == 0
    assert metrics["notes"] == []


def test_no_objects_at_all_are_noted(make_dataset, found):
    metrics = compute_metrics(make_dataset([]), [found((A, 1))])
    assert metrics["voc07"] == {"mAP": 0, "per_class": {}}
    assert metrics["at_threshold"]["FP"] == 1
    assert "no objects" in metrics["notes"][0]


def test_no_images_are_refused(make_dataset):
    with pytest.raises(RcnnError, match="no images"):
        compute_metrics(make_dataset(), [])


def test_negative_scores_count(make_dataset, found):
    metrics = compute_metrics(make_dataset([{"box": A}, {"box": B}]), [found((A, 0.7), (B, -1.3))])
    assert metrics["voc07"]["mAP"] == metrics["coco"]["AP"] == 1
    assert metrics["at_threshold"]["TP"] == 1


def test_the_three_aps_at_iou_one_half_are_kept_apart(make_dataset, found):
    metrics = compute_metrics(make_dataset([{"box": A}, {"box": B}]), [found((A, 1))])
    assert metrics["voc07"]["mAP"] == pytest.approx(6 / 11)
    assert metrics["voc12"]["mAP"] == pytest.approx(1 / 2)
    assert metrics["coco"]["AP50"] == pytest.approx(51 / 101)


@pytest.mark.parametrize(("count", "notes"), [(100, 0), (125, 1)])
def test_voc_counts_every_object_where_coco_stops_at_100(make_dataset, found, count, notes):
    boxes = [[5 * i, 0, 5 * i + 4, 4] for i in range(count)]
    metrics = compute_metrics(make_dataset([{"box": b} for b in boxes]), [found(*((b, 1) for b in boxes))])
    assert metrics["voc07"]["mAP"] == 1
    assert metrics["coco"]["AR100"] == pytest.approx(100 / count)
    assert sum("stop at 100" in note for note in metrics["notes"]) == notes


def test_evaluation_loads_no_heavy_library():
    program = (
        "import sys; from classic_rcnn.evaluation import metrics, recall, results;"
        "print(sorted({'torch', 'numba', 'sklearn', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
