"""Time the evaluation beside pycocotools, on generated objects and detections of 20 classes."""

import contextlib
import io
import json
import tempfile
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from timing import alternate, compare, new_parser, print_machine

from classic_rcnn import Detections, load_dataset
from classic_rcnn.evaluation.coco import coco_metrics
from classic_rcnn.evaluation.metrics import compute_metrics
from classic_rcnn.evaluation.results import read_results, write_results
from classic_rcnn.evaluation.voc import pr_curves

ROUNDS = 3
CLASSES = 20
DETECTIONS = 400  # an image: three near each object, and the rest anywhere


def random_boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    corners = rng.integers(0, 300, (count, 2))
    return np.hstack([corners, corners + rng.integers(16, 200, (count, 2))])


def write_case(truth: Path, results: Path, images: int, objects: int) -> None:
    rng = np.random.default_rng(0)
    annotations, detections = [], []
    for image in range(images):
        boxes, labels = random_boxes(rng, objects), rng.integers(CLASSES, size=objects)
        for (x1, y1, x2, y2), label in zip(boxes.tolist(), labels.tolist(), strict=True):
            bbox = [x1, y1, x2 - x1, y2 - y1]
            ids = {"id": len(annotations) + 1, "image_id": image, "category_id": label}
            annotations.append(ids | {"bbox": bbox, "area": bbox[2] * bbox[3], "iscrowd": 0})
        near = boxes.repeat(3, axis=0) + rng.uniform(-7, 7, (3 * objects, 4))
        strays = DETECTIONS - len(near)
        detections.append(
            Detections(
                np.vstack([near, random_boxes(rng, strays)]).astype(np.float32),
                np.r_[rng.beta(2, 2, len(near)), rng.beta(1, 12, strays)],
                np.r_[labels.repeat(3), rng.integers(CLASSES, size=strays)],
            )
        )
    document = {
        "info": {},
        "images": [{"id": i, "file_name": f"{i}.jpg", "width": 500, "height": 500} for i in range(images)],
        "categories": [{"id": i, "name": f"class {i}"} for i in range(CLASSES)],
        "annotations": annotations,
    }
    truth.write_text(json.dumps(document))
    write_results(results, load_dataset(truth, need_images=False), detections)


def peer_figures(peer: COCOeval) -> np.ndarray:
    with contextlib.redirect_stdout(io.StringIO()):
        peer.evaluate()
        peer.accumulate()
        peer.summarize()
    return peer.stats


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--images", type=int, default=400)
    parser.add_argument("--objects", type=int, default=3, help="in each image, up to 133")
    parser.add_argument("--no-peer", action="store_true", help="leave pycocotools out")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        truth, results = Path(folder, "instances.json"), Path(folder, "results.json")
        write_case(truth, results, args.images, args.objects)
        dataset = load_dataset(truth, need_images=False)
        detections = read_results(results, dataset)
        jobs = {
            "VOC curves": lambda data: pr_curves(data, detections),
            "compute_metrics": lambda data: compute_metrics(data, detections),
            "write_results": lambda data: write_results(results, data, detections),
            "read_results": lambda data: read_results(results, data),
        }
        print_machine()
        for name, timing in alternate(jobs, [dataset], ROUNDS).items():
            print(f"  {name:16} {1000 * timing.seconds.mean():10.1f} ms")
        if args.no_peer:
            return

        with contextlib.redirect_stdout(io.StringIO()):
            peer_truth = COCO(truth)
            peer = COCOeval(peer_truth, peer_truth.loadRes(str(results)), "bbox")
        contenders = {
            "pycocotools": lambda _: peer_figures(peer),
            "classic_rcnn": lambda data: [-1 if x is None else x for x in coco_metrics(data, detections).values()],
        }
        theirs, ours = (t.results[0] for t in compare("COCO's figures", contenders, [dataset], ROUNDS).values())
        print(f"  largest difference: {np.abs(theirs - ours).max():.1e}")


if __name__ == "__main__":
    main()
