import io
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from classic_rcnn import Detections, RcnnError
from classic_rcnn.boxes import as_boxes
from classic_rcnn.detections import thresholds

IMAGE = np.random.default_rng(0).integers(0, 256, (80, 120, 3), np.uint8)
BOXES = as_boxes([[10, 20, 50, 60], [60.2, 5, 130, 30], [7, 7, 7.1, 7.1]])
FOUND = Detections(BOXES, np.array([0.9, 0.7, 0.4]), np.array([2, 0, 2]), ["cat", "owl", "dog"], IMAGE)


def test_detections_name_count_and_serialise_themselves():
    assert FOUND.names == [one.name for one in FOUND] == ["dog", "cat", "dog"]
    assert FOUND.counts() == {"dog": 2, "cat": 1}
    assert json.loads(json.dumps(FOUND.to_dicts()))[0] == {"class": "dog", "score": 0.9, "box": [10, 20, 50, 60]}
    assert [repr(FOUND), repr(Detections.empty())] == ["Detections(2 dog, 1 cat)", "Detections(none)"]
    assert replace(FOUND, classes=()).names == ["2", "0", "2"]


def test_a_part_keeps_the_classes_and_the_image():
    for part in (FOUND[FOUND.scores > 0.5], FOUND[:2], FOUND[[0, 1]], FOUND.above(0.7)):
        assert part.names == ["dog", "cat"]
        assert part.image is IMAGE
    assert (FOUND[-2].name, FOUND[1].score, FOUND[0].box.tolist()) == ("cat", 0.7, [10, 20, 50, 60])
    assert (FOUND[[]].counts(), FOUND[[]].crops(), FOUND[[]].to_dicts()) == ({}, [], [])


def test_each_class_may_have_its_own_threshold():
    for found in (FOUND, replace(FOUND, classes=())):
        assert found.above(np.array([0.8, 0, 0.3])).scores.tolist() == [0.9, 0.4]
    assert FOUND.above({"Dog": 0.5}).scores.tolist() == [0.9, 0.7]
    assert len(Detections.empty().above(np.array([0.8, 0]))) == 0
    assert thresholds("abc", {"a": 0.1}, {"a": 0.9, "b": 0.2}).tolist() == [0.1, 0.2, 0.5]


def test_crops_are_copies_that_stay_inside_the_image_and_are_never_empty():
    crops = FOUND.crops()
    assert [crop.shape for crop in crops] == [(40, 40, 3), (25, 60, 3), (1, 1, 3)]
    np.testing.assert_array_equal(crops[0], IMAGE[20:60, 10:50])
    assert not np.shares_memory(crops[0], IMAGE)


def test_a_drawing_is_what_a_notebook_shows():
    picture = np.asarray(FOUND.draw())
    assert (picture != IMAGE).any()
    np.testing.assert_array_equal(Image.open(io.BytesIO(FOUND._repr_png_())), picture)
    np.testing.assert_array_equal(replace(FOUND, image=None).draw(IMAGE), picture)
    assert Detections.empty()._repr_png_() is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FOUND["cat"], "by an index"),
        (lambda: FOUND[3], "these 3 detections"),
        (lambda: FOUND[np.array([True])], "a value for each"),
        (lambda: FOUND[None], "by an index"),
        (lambda: FOUND.above("high"), "one number"),
        (lambda: FOUND.above(float("nan")), "one number"),
        (lambda: FOUND.above(np.zeros(2)), "each of the 3 classes"),
        (lambda: FOUND.above({"cat": [1, 2]}), "one number"),
        (lambda: FOUND.above({"elk": 0.5}), "'elk'.*cat, owl, dog"),
        (lambda: Detections.empty().draw(), "hold no image"),
    ],
)
def test_a_wrong_argument_is_explained(call, message):
    with pytest.raises(RcnnError, match=message):
        call()
