import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from classic_rcnn import load_dataset
from classic_rcnn.evaluation.coco import coco_metrics
from classic_rcnn.evaluation.results import read_results, write_results

A = [0, 0, 10, 10]


def test_the_published_figures(shared):
    folder = shared / "data" / "oracles"
    dataset = load_dataset(folder / "coco" / "instances_val2014_100.json", None, need_images=False)
    detections = read_results(folder / "coco" / "instances_val2014_fakebbox100_results.json", dataset)
    expected = json.loads((folder / "expected.json").read_text())["coco"]
    assert coco_metrics(dataset, detections) == pytest.approx(expected, abs=1e-9)


def pycocotools_figures(dataset, results):
    """pycocotools has no difficult flag: many copies of the object, outside every size band, act as one."""
    annotations = [
        {
            "image_id": sample.id,
            "category_id": dataset.category_ids[sample.labels[i]],
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": -1 if sample.difficult[i] else sample.areas[i],
            "iscrowd": int(sample.crowd[i]),
        }
        for sample in dataset
        for i, (x1, y1, x2, y2) in enumerate(sample.boxes.tolist())
        for _ in range(100 if sample.difficult[i] and not sample.crowd[i] else 1)
    ]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": sample.id} for sample in dataset],
        "categories": [{"id": id_} for id_ in dataset.category_ids],
        "annotations": [{"id": number, **fields} for number, fields in enumerate(annotations, 1)],
    }
    truth.createIndex()
    evaluator = COCOeval(truth, truth.loadRes(str(results)), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return [None if figure == -1 else figure for figure in evaluator.stats]


@pytest.mark.parametrize("seed", range(20))
def test_agreement_with_pycocotools(seed, make_dataset, found, tmp_path):
    """A coarse grid makes IoUs tie and fall on thresholds, and areas fall on the borders of bands."""
    rng = np.random.default_rng(seed)

    def random_object():
        corner, size = 8 * rng.integers(0, 5, 2), rng.choice([16, 32, 40, 96, 128], 2)
        return {
            "box": np.concatenate([corner, corner + size]),
            "label": rng.integers(2),
            "area": size.prod() * rng.choice([1, 0.6]),
            "crowd": rng.random() < 0.1,
            "difficult": seed % 4 == 0 and rng.random() < 0.1,
        }

    def random_detection(objects):
        near = objects[rng.integers(len(objects))] if objects and rng.random() < 0.7 else random_object()
        label = near["label"] if rng.random() < 0.9 else 2
        return near["box"] + 4 * rng.integers(-1, 2, 4), round(rng.normal(), 1), label

    images = [[random_object() for _ in range(count)] for count in rng.permutation([0, 1, 3, 6, 15])]
    dataset = make_dataset(*images, classes="abcd", ids=rng.permutation(5).tolist())
    counts = rng.permutation([0, 3, 10, 30, 260])
    detections = [found(*(random_detection(o) for _ in range(n))) for o, n in zip(images, counts, strict=True)]
    write_results(tmp_path / "results.json", dataset, detections)

    expected = pycocotools_figures(dataset, tmp_path / "results.json")
    assert list(coco_metrics(dataset, detections).values()) == pytest.approx(expected, abs=1e-9)


def test_a_size_band_without_objects_is_none(make_dataset, found):
    figures = coco_metrics(make_dataset([{"box": A}]), [found((A, 1))])
    assert {name for name, x in figures.items() if x is None} == {"APmedium", "APlarge", "ARmedium", "ARlarge"}
    assert set(figures.values()) == {1, None}


def test_a_difficult_object_is_matched_by_iou_not_as_a_crowd(make_dataset, found):
    large, inside = [100, 100, 200, 200], [110, 110, 120, 120]
    dataset = make_dataset([{"box": A}, {"box": large, "difficult": True}])
    assert coco_metrics(dataset, [found((large, 0.9), (large, 0.8), (A, 0.7))])["AP"] == 1
    assert coco_metrics(dataset, [found((inside, 0.9), (A, 0.7))])["AP"] == 0.5
