import numpy as np
import pytest

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.errors import RcnnError

IMAGE = np.zeros((20, 30, 3), np.uint8)
BOX = [2, 3, 10, 12]


def test_from_arrays_takes_names(files, objects):
    images = [IMAGE, files.image("a.jpg", (40, 20), orientation=6), IMAGE]
    data = Dataset.from_arrays(images, [[BOX], [[0, 0, 99, 99]], []], [["dog"], ["Cat"], []])
    assert data.classes == ["Cat", "dog"]
    assert list(objects(data).values()) == [[("dog", *BOX)], [("Cat", 0, 0, 20, 40)], []]
    assert [sample.id for sample in data] == [1, 2, 3]
    assert data[2].boxes.shape == (0, 4) and data[2].labels.dtype == np.int64


def test_from_arrays_takes_indices():
    assert Dataset.from_arrays([IMAGE], [[BOX]], [np.array([1])]).classes == ["0", "1"]
    data = Dataset.from_arrays([IMAGE], [[BOX]], [[1]], ["a", "b"])
    assert data[0].labels.tolist() == [1] and data.category_ids == [1, 2]


@pytest.mark.parametrize(
    ("boxes", "labels", "cause"),
    [
        ([], [], "for each image"),
        ([[BOX]], [[0, 0]], "1 boxes, but 2 labels"),
        ([BOX], [[0]], "shape"),
        ([[BOX]], [[-1]], "label -1"),
        ([[BOX]], [[0.5]], "label 0.5"),
        ([[BOX]], [["bird"]], "bird"),
        ([[[10, 10, 5, 5]]], [[0]], "no area"),
        ([[[0.1, 0.1, 0.5, 0.5]]], [[0]], "in pixels"),
    ],
)
def test_from_arrays_names_mistakes(boxes, labels, cause):
    with pytest.raises(RcnnError, match=cause):
        Dataset.from_arrays([IMAGE], boxes, labels, ["a", "b"])


def test_with_classes_relabels_by_name():
    data = Dataset.from_arrays([IMAGE], [[BOX, BOX]], [["cat", "dog"]]).with_classes(["bird", "DOG"])
    assert data.classes == ["bird", "DOG", "cat"]
    assert data.category_ids == [3, 2, 1]
    assert data[0].labels.tolist() == [2, 1]
