import numpy as np
import pytest

from classic_rcnn.boxes import area, as_boxes
from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.detections import Detections


@pytest.fixture
def make_dataset():
    """Build a data set from one list of objects an image; an object is a dict with at least a ``box``."""

    def sample(image_id, objects):
        boxes = as_boxes([o["box"] for o in objects])
        crowd = np.array([o.get("crowd", False) for o in objects], bool)
        return Sample(
            id=image_id,
            name=str(image_id),
            path=None,
            width=1000,
            height=1000,
            boxes=boxes,
            labels=np.array([o.get("label", 0) for o in objects], np.int64),
            difficult=np.array([o.get("difficult", False) for o in objects], bool) | crowd,
            crowd=crowd,
            areas=np.array([o.get("area", own) for o, own in zip(objects, area(boxes), strict=True)]),
        )

    def make(*images, classes=("cat",), ids=None):
        samples = [sample(*pair) for pair in zip(ids or range(1, len(images) + 1), images, strict=True)]
        return Dataset(list(classes), samples, [10 * (i + 1) for i in range(len(classes))])

    return make


@pytest.fixture
def found():
    """Build one image's detections from ``(box, score)`` or ``(box, score, label)`` rows."""

    def make(*rows):
        return Detections(
            as_boxes([row[0] for row in rows]),
            np.array([row[1] for row in rows], np.float64),
            np.array([row[2] if len(row) > 2 else 0 for row in rows], np.int64),
        )

    return make
