"""Time ``Detector.detect`` with the paper's network, in each precision, beside the textbook R-CNN on as many boxes.

The textbook: OpenCV's Fast preset, ``cv2.resize`` for each box, torchvision's AlexNet in fp32 in batches of 128.
Its weights are random, which does not change its time.
"""

import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
import torchvision
from selective_search import opencv_preset
from timing import alternate, compare, new_parser, print_machine

from classic_rcnn import Detector, load_dataset, selective_search
from classic_rcnn.ops.int8 import Int8Conv
from classic_rcnn.ops.precision import FLOAT_TYPES, runs_well

Case = tuple[np.ndarray, int]  # an image, and how many boxes both sides score in it

OPERATIONS_A_BOX = 2 * 710.1e6  # AlexNet from a 227 x 227 crop to fc7: two for each multiply-add


def textbook(classes: int, device: torch.device) -> Callable[[Case], list]:
    network = torchvision.models.alexnet().eval()
    network.classifier[6] = torch.nn.Linear(4096, classes)  # the SVMs
    network.to(device)
    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))

    @torch.no_grad()
    def detect(case: Case) -> list:
        image, count = case
        boxes, scores = torch.from_numpy(opencv_preset(image)[:count]), []
        for batch in boxes.split(128):
            crops = [cv2.resize(image[y1 : y2 + 1, x1 : x2 + 1], (227, 227)) for x1, y1, x2, y2 in batch.int().tolist()]
            inputs = torch.from_numpy(np.stack(crops)).to(device).permute(0, 3, 1, 2).contiguous() / 255
            scores.append(network(normalise(inputs)).cpu())
        return [torchvision.ops.nms(boxes, column, 0.3) for column in torch.cat(scores).T]

    return detect


def ours(detector: Detector) -> Callable[[Case], object]:
    def detect(case: Case) -> object:
        return detector.detect(case[0], proposals=selective_search(case[0], limit=case[1]))

    return detect


@torch.no_grad()
def peak(precision: str, device: torch.device) -> float:
    """Operations a second in the best case for the hardware: one large convolution, and nothing else."""
    layer, maps = (
        torch.nn.Conv2d(256, 256, 3),
        torch.rand(32, 256, 34, 34).contiguous(memory_format=torch.channels_last),
    )
    if precision == "int8":
        run, maps = Int8Conv(layer, 1.0, output_step=1.0), (255 * maps).to(torch.uint8)
    else:
        run = layer.to(device, FLOAT_TYPES[precision], memory_format=torch.channels_last)
        maps = maps.to(device, FLOAT_TYPES[precision])
    seconds = alternate({"": lambda maps: run(maps)[0, 0, 0, 0].item()}, [maps], rounds=15)[""].seconds.min()
    return 2 * 32 * 32**2 * 256**2 * 9 / seconds


def network_rate(detector: Detector, image: np.ndarray) -> float:
    """Operations a second from the image to fc7, warping and rounding included."""
    boxes = selective_search(image, limit=512)
    start = time.perf_counter()
    detector.features(image, boxes)
    return len(boxes) * OPERATIONS_A_BOX / (time.perf_counter() - start)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("model", type=Path, help="a model of the paper preset")
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="val")
    parser.add_argument("--images", type=int, default=5)
    parser.add_argument("--precisions", default="int8,bf16,fp16,fp32", help="those that the device suits are timed")
    args = parser.parse_args()
    device = torch.device(args.device)

    print_machine()
    images = [sample.image() for sample in load_dataset(args.data, args.split).samples[: args.images]]
    cases = [(image, min(len(opencv_preset(image)), len(selective_search(image)))) for image in images]
    precisions = [name for name in args.precisions.split(",") if runs_well(name, device)]
    detectors = {name: Detector.load(args.model, device=args.device, precision=name) for name in precisions}
    contenders = {"textbook": textbook(len(detectors[precisions[0]].classes), device)}
    contenders |= {name: ours(detector) for name, detector in detectors.items()}
    compare(f"Each of {len(cases)} images, with {np.mean([n for _, n in cases]):.0f} boxes", contenders, cases)

    print("\nThe network, against one large convolution in the same precision")
    for name, detector in detectors.items():
        rate, best = network_rate(detector, images[0]), peak(name, device)
        print(f"  {name}  {rate / 1e9:6.0f} of {best / 1e9:.0f} billion operations a second: {rate / best:.0%}")


if __name__ == "__main__":
    main()
