"""What lower precision, and the cache's rounding of pool5 to 8 bits, cost a trained model in mAP."""

from pathlib import Path

import numpy as np
import torch
from timing import new_parser

from classic_rcnn import Detector, load_dataset
from classic_rcnn.evaluation.metrics import compute_metrics
from classic_rcnn.features.warped import WarpedRegions, warp_for
from classic_rcnn.runs import packing
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.patches import Patch, by_image, patches_of, proposals_of


class Unrounded(WarpedRegions):
    def pool5(self, which: np.ndarray) -> np.ndarray:
        return self.packed["rows"][which]


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="val")
    parser.add_argument("--precisions", default="fp32,bf16", help="of fp32, bf16, fp16 and int8")
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    machine = Machine(args.device, args.jobs)

    for precision in args.precisions.split(","):
        detector = Detector.load(args.model, device=args.device, precision=precision)
        data = load_dataset(args.data, args.split).with_classes(detector.classes)
        patches = patches_of(data, detector.recipe)
        results = machine.map(lambda patch, detector=detector: look(detector, patch, machine), patches, precision)
        for way in results[0][0]:
            found = [
                detector.merge(views, s.image) for s, views in by_image(patches, [ways[way] for ways, _ in results])
            ]
            metrics = compute_metrics(data, found)
            old, new = (100 * metrics[kind]["mAP"] for kind in ("voc07", "voc12"))
            print(f"{precision}, {way}: VOC07 mAP {old:.2f}, VOC12 mAP {new:.2f}", flush=True)
        if detector.extractor.per_box:
            size, boxes = np.sum([stored for _, stored in results], axis=0)
            print(f"{precision}: {2000 * size / boxes / 1e6:.2f} MB in the cache for 2,000 boxes")


def look(detector: Detector, patch: Patch, machine: Machine) -> tuple[dict, tuple[int, int]]:
    """A patch's candidates, by each way of holding its features; and its bytes and boxes."""
    extractor, image = detector.extractor, patch.image()
    if detector.recipe.has_rpn:
        return {"as cached": detector.candidates(detector.regions(image), patch.view)}, (0, 0)
    boxes, ways = proposals_of(patch, detector.recipe, machine.cache), {}
    if extractor.per_box and detector.recipe.features.precision == "fp32" and machine.device.type == "cpu":
        network = extractor.network.eval().requires_grad_(False)
        crops = torch.from_numpy(warp_for(network, image, boxes, extractor.settings))
        rows = torch.cat([network.pool5(batch) for batch in crops.split(16)]).numpy()
        ways["not rounded"], encoded = Unrounded(boxes, {"rows": rows}, 0), packing.pack(rows)
    else:
        encoded = extractor.encode(image, boxes)
    ways["as cached"] = extractor.regions(encoded, boxes, patch.view.size)
    stored = sum(array.nbytes for array in encoded.values()), len(boxes)
    return {way: detector.candidates(regions, patch.view) for way, regions in ways.items()}, stored


if __name__ == "__main__":
    main()
