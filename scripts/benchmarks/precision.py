"""What lower precision, and the cache's rounding of pool5 to 8 bits, cost a trained model in mAP."""

from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
from timing import new_parser

from classic_rcnn import Detector, evaluate, load_dataset, selective_search
from classic_rcnn.model import warped_features
from classic_rcnn.model.images import InputImage
from classic_rcnn.ops.batching import upload
from classic_rcnn.runs import packing


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="val")
    parser.add_argument("--precisions", default="fp32,bf16", help="of fp32, bf16, fp16 and int8")
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    data = load_dataset(args.data, args.split)

    for precision in args.precisions.split(","):
        detector = Detector.load(args.model, device=args.device, precision=precision)
        ways = {"as cached": nullcontext()}
        if detector.model.features.is_per_box:
            size = np.mean([bytes_a_box(detector, sample.image()) for sample in data.samples[:5]])
            print(f"{precision}: {2000 * size / 1e6:.2f} MB in the cache for 2,000 boxes")
            if precision == "fp32":
                ways["not rounded"] = mock.patch.object(warped_features, "byte_levels", lambda rows: (rows, 0, 1))
        for way, context in ways.items():
            with context:
                metrics = evaluate(detector, data, jobs=args.jobs)
            old, new = (100 * metrics[kind]["mAP"] for kind in ("voc07", "voc12"))
            print(f"{precision}, {way}: VOC07 mAP {old:.2f}, VOC12 mAP {new:.2f}", flush=True)


def bytes_a_box(detector: Detector, image: np.ndarray) -> float:
    boxes, model = selective_search(image), detector.model
    rows = model.features.pool5([InputImage.of(image)], [], [upload(boxes, model.device)])
    return sum(array.nbytes for array in packing.pack(rows.cpu()).values()) / len(boxes)


if __name__ == "__main__":
    main()
