import numpy as np
import pytest

from classic_rcnn import load_dataset
from classic_rcnn.boxes import intersection, sizes
from classic_rcnn.data.demo import write_demo_data


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return write_demo_data(tmp_path_factory.mktemp("demo"))


@pytest.mark.parametrize(("split", "images"), [("train", 60), ("val", 20)])
def test_each_split_holds_separate_shapes_of_every_class(demo, split, images):
    dataset = load_dataset(demo, split)
    assert len(dataset) == images
    assert {dataset.classes[label] for s in dataset for label in s.labels} == {"circle", "square", "triangle"}
    for sample in dataset:
        assert 1 <= len(sample.boxes) <= 3
        assert 40 <= sizes(sample.boxes).min() <= sizes(sample.boxes).max() <= 90
        assert np.count_nonzero(intersection(sample.boxes, sample.boxes)) == len(sample.boxes)


def test_each_box_is_filled_as_its_shape_would_fill_it(demo):
    dataset = load_dataset(demo, "val")
    share = {"square": 1, "circle": np.pi / 4, "triangle": 0.5}
    for sample in dataset:
        image = sample.image().astype(int)
        for (x1, y1, x2, y2), label in zip(sample.boxes.astype(int), sample.labels, strict=True):
            painted = np.abs(image[y1:y2, x1:x2] - image[(y1 + y2) // 2, (x1 + x2) // 2]).max(axis=2) < 40
            assert painted.mean() == pytest.approx(share[dataset.classes[label]], abs=0.04)


def test_the_seed_alone_decides_the_files(demo, tmp_path):
    def contents(folder):
        return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    assert contents(write_demo_data(tmp_path / "same")) == contents(demo)
    assert contents(write_demo_data(tmp_path / "other", seed=1)) != contents(demo)
