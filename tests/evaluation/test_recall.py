import pytest

from classic_rcnn.boxes import as_boxes
from classic_rcnn.evaluation.recall import proposal_quality

A, B, NOWHERE = [0, 0, 10, 10], [50, 50, 60, 60], [200, 200, 210, 210]


def test_recall_and_mabo_by_hand(make_dataset):
    dataset = make_dataset(
        [{"box": A}, {"box": B, "label": 1}, {"box": NOWHERE, "difficult": True}],
        [{"box": A}],
        classes=["cat", "dog", "owl"],
    )
    quality = proposal_quality(dataset, [as_boxes([[0, 0, 10, 5]] + [NOWHERE] * 100 + [B]), as_boxes([])])
    assert quality.pop("recall_at") == {"100": 1 / 3, "300": 2 / 3, "500": 2 / 3, "1000": 2 / 3, "2000": 2 / 3}
    assert quality == pytest.approx({"images": 2, "boxes_per_image": 51, "recall": 2 / 3, "mabo": 0.625})


def test_without_labels_only_the_boxes_are_counted(make_dataset):
    quality = proposal_quality(make_dataset([]), [as_boxes([A, B])])
    assert quality["boxes_per_image"] == 2
    assert {quality["recall"], quality["mabo"], *quality["recall_at"].values()} == {None}
