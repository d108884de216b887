import numpy as np

from classic_rcnn.boxes import as_boxes
from classic_rcnn.evaluation import voc
from classic_rcnn.evaluation.decisions import ThresholdCounts, confusion_matrix
from classic_rcnn.evaluation.mistakes import find_mistakes

A, B, C, FAR = ([x, 0, x + 10, 10] for x in (0, 20, 40, 90))


def test_a_sweep_counts_what_each_threshold_keeps(make_dataset, found):
    data = make_dataset([{"box": A}, {"box": B}, {"box": C}])
    matches = voc.match(data, [found((A, 0.9), (B, 0.7), (FAR, 0.5), (FAR, 0.1))])
    sweep = ThresholdCounts.of(matches.values(), [0.1, 0.5, 0.7, 0.9, 1])
    assert (sweep.found.tolist(), sweep.hits.tolist()) == ([4, 3, 2, 1, 0], [2, 2, 2, 1, 0])
    np.testing.assert_allclose(sweep.precision, [1 / 2, 2 / 3, 1, 1, np.nan])
    assert (sweep.best_f1, sweep.best_count) == (0.7, 0.5)
    assert ThresholdCounts.of(matches.values(), [1]).best_f1 is None


def test_each_object_and_each_detection_stands_once_in_the_confusion_matrix(make_dataset, found):
    objects = [{"box": A}, {"box": B}, {"box": C}, {"box": FAR, "label": 1, "difficult": True}]
    data = make_dataset(objects, classes=["cat", "dog"])
    # The first cat is found, and also called a dog. The second is called a dog twice. The third is barely touched.
    detections = [found((A, 0.9), (A, 0.9, 1), (B, 0.8, 1), (B, 0.7, 1), ([46, 0, 56, 10], 0.9, 1), (C, 0.6))]
    mistakes = find_mistakes(data, detections, [as_boxes([])], min_score={"cat": 0.7}, nms_iou=0.3)
    assert confusion_matrix(data, detections, mistakes).tolist() == [[1, 1, 1], [0, 0, 0], [0, 3, 0]]
