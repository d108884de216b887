import json

import numpy as np
import pytest

from classic_rcnn import Detections, RcnnError
from classic_rcnn.evaluation.results import read_results, write_results

ENTRY = {"image_id": 1, "category_id": 10, "bbox": [1, 2, 3, 4], "score": 0.5}


def test_the_file_is_compact_coco_results_with_names(tmp_path, make_dataset, found):
    dataset, row = make_dataset([], [], classes="ab", ids=[7, 8]), ([1.5, 2, 4, 6], 0.25, 1)
    write_results(tmp_path / "r.json", dataset, [found(row, row), found()])
    entry = '"image_id":7,"category_id":20,"bbox":[1.5,2.0,2.5,4.0],"score":0.25,"file_name":"7","category_name":"b"'
    assert (tmp_path / "r.json").read_text() == f'[{{{entry},"all_images":["7","8"]}},{{{entry}}}]'


def test_reading_back_gives_the_same_numbers(tmp_path, make_dataset):
    rng = np.random.default_rng(0)
    dataset = make_dataset([], [], [], [], classes="abc", ids=["é 1", 5, "0002", 0])
    corners = [np.sort(10 ** rng.uniform(-4, 4, (n, 2, 2)), axis=1).reshape(n, 4) for n in (900, 0, 900, 0)]
    written = [Detections(c.astype(np.float32), rng.normal(size=len(c)), rng.integers(0, 3, len(c))) for c in corners]
    write_results(tmp_path / "r.json", dataset, written)
    for before, after in zip(written, read_results(tmp_path / "r.json", dataset), strict=True):
        for field in ("boxes", "scores", "labels"):
            np.testing.assert_array_equal(getattr(after, field), getattr(before, field), strict=True)


def test_another_tools_habits_are_read(tmp_path, make_dataset):
    entries = [
        ENTRY | {"image_id": "2", "score": -3},
        ENTRY | {"category_id": 10.0, "area": 12},
        ENTRY | {"image_id": 2},
    ]
    (tmp_path / "r.json").write_text(json.dumps(entries), encoding="utf-8-sig")
    first, second = read_results(tmp_path / "r.json", make_dataset([], []))
    assert first.boxes.tolist() == [[1, 2, 4, 6]]
    assert second.scores.tolist() == [-3, 0.5]


def test_an_empty_list_is_no_detections(tmp_path, make_dataset):
    (tmp_path / "r.json").write_text("[]")
    assert [d.boxes.shape for d in read_results(tmp_path / "r.json", make_dataset([], []))] == [(0, 4)] * 2


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([ENTRY | {"image_id": 404}], "unknown image_id 404"),
        ([ENTRY | {"category_id": 77}], "unknown category_id 77"),
        ([ENTRY, ENTRY | {"bbox": [5, 5, -1, 4]}], "entry 1.*negative width"),
        ([ENTRY | {"bbox": [0, 0, 1e300, 4]}], "entry 0.*not finite"),
        ([ENTRY | {"score": float("nan")}], "NaN"),
        ([ENTRY | {"bbox": [1, 2, 3]}], r"length 4.*\[0\].bbox"),
        ([{"image_id": 1, "category_id": 10, "bbox": [1, 2, 3, 4]}], "missing required field `score`"),
        ({"annotations": [ENTRY]}, "Expected `array`"),
    ],
)
def test_faults_are_refused_with_the_file_and_the_cause(tmp_path, make_dataset, document, cause):
    (tmp_path / "theirs.json").write_text(json.dumps(document))
    with pytest.raises(RcnnError, match=rf"theirs\.json: .*{cause}"):
        read_results(tmp_path / "theirs.json", make_dataset([]))


def test_a_missing_file_is_named(tmp_path, make_dataset):
    with pytest.raises(RcnnError, match=r"absent\.json"):
        read_results(tmp_path / "absent.json", make_dataset([]))
