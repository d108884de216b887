"""Time ``Detector.detect`` with the bundled model beside torchvision's ``fasterrcnn_resnet50_fpn``, as it comes.

The peer's weights are random. That leaves its convolutions' work as it is.
"""

from pathlib import Path

import numpy as np
import torch
from timing import compare, new_parser, print_machine
from torchvision.models.detection import fasterrcnn_resnet50_fpn

from classic_rcnn import Detector, load_dataset


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path, help="in place of the bundled one")
    parser.add_argument("--split", default="val")
    parser.add_argument("--images", type=int, default=20)
    args = parser.parse_args()

    peer = fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None, num_classes=21).eval().to(args.device)
    detector = Detector.load(args.model, device=args.device)

    @torch.no_grad()
    def torchvisions(image: np.ndarray) -> torch.Tensor:
        return peer([torch.from_numpy(image).to(args.device).permute(2, 0, 1) / 255])[0]["boxes"].cpu()

    print_machine()
    images = [sample.image() for sample in load_dataset(args.data, args.split).samples[: args.images]]
    contenders = {
        "fasterrcnn_resnet50_fpn": torchvisions,
        f"ours, {detector.recipe.features.precision}": detector.detect,
    }
    compare(f"Each of {len(images)} images", contenders, images)


if __name__ == "__main__":
    main()
