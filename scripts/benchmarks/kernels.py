"""What each of the CPU's own kernels gains over the tensor code that a card runs for the same function."""

import numpy as np
import torch
from skimage import data
from timing import compare, new_parser, print_machine
from torchvision.ops import batched_nms

import classic_rcnn as rcnn
from classic_rcnn.ops import roi_pooling
from classic_rcnn.ops.card_warping import DeviceImages
from classic_rcnn.ops.nms import suppress
from classic_rcnn.ops.warping import IMAGENET_MEAN, fill_colours, place

if __name__ == "__main__":
    new_parser(__doc__).parse_args()
    print_machine()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    image = data.astronaut()
    found = rcnn.selective_search(image, mode="quality")[:6000]
    boxes, scores, feature_map = torch.from_numpy(found), torch.rand(len(found)), torch.rand(32, 32, 256)
    cells, held = (
        (boxes[:2000] / 16).floor(),
        DeviceImages([image], np.array([image.shape[1::-1]]), torch.device("cpu")),
    )

    def gathered(some: np.ndarray) -> torch.Tensor:
        placement = place(some, held.sizes[0], mode="anisotropic", size=227, context=16)
        colours = fill_colours(image, some, "network-mean", IMAGENET_MEAN)
        return held.warp(held.plan(np.zeros(len(some), int), placement, colours), 227)

    def pooling(mode: str, grid: int) -> tuple:
        return (lambda _: roi_pooling._on_tensors(feature_map, cells, grid, mode)), (
            lambda _: roi_pooling.roi_pool(feature_map, cells, grid, mode)
        )

    one, twenty = torch.zeros(len(boxes), dtype=torch.int64), torch.arange(2000) % 20
    cases = {
        "NMS of an RPN's 6,000 boxes, keeping 300": (
            lambda _: batched_nms(boxes, scores, one, 0.7)[:300],
            lambda _: suppress(boxes, scores, 0.7, limit=300),
        ),
        "NMS of 100 boxes in each of 20 classes": (
            lambda _: batched_nms(boxes[:2000], scores[:2000], twenty, 0.3),
            lambda _: suppress(boxes[:2000], scores[:2000], 0.3, twenty),
        ),
        "RoI max pooling of 2,000 boxes": pooling("max", 7),
        "Mean pooling of 2,000 boxes": pooling("mean", 5),
        "Warping 16 boxes": (lambda _: gathered(found[:16]), lambda _: rcnn.warp(image, found[:16])),
    }
    for title, (tensors, kernel) in cases.items():
        compare(title, {"tensors": tensors, "kernel": kernel}, [None], rounds=5)
