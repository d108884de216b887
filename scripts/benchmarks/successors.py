"""What sharing the convolutions saves, and faster-rcnn beside torchvision's FasterRCNN.

The detectors are trained for one iteration: the time does not depend on the weights.
"""

import tempfile

import numpy as np
import torch
from timing import alternate, compare, new_parser, print_machine
from torchvision.models import resnet18
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign

import classic_rcnn as rcnn
from classic_rcnn.experiments.profiling import step_seconds
from classic_rcnn.model.images import InputImage
from classic_rcnn.ops.seeding import seeded
from classic_rcnn.training.end_to_end import JointTask
from classic_rcnn.training.sampling import TrainingImage
from classic_rcnn.training.sgd import Sgd
from classic_rcnn.training.state import Training

PAPERS_SIZES = {"roi.size": 600, "rpn.smallest_anchor": 128, "rpn.largest_anchor": 512, "finetune.iterations": 1}


def trained(preset: str, data: rcnn.Dataset, device: str, changes: dict) -> rcnn.Detector:
    with tempfile.TemporaryDirectory() as cache:
        recipe = rcnn.Recipe.preset(preset, PAPERS_SIZES | changes)
        return rcnn.train(data.subset(range(2)), recipe, device=device, cache=cache)


def network_time(data: rcnn.Dataset, weights: str, precision: str, device: str) -> None:
    """Both have AlexNet and score the same boxes. The search and NMS are left out."""
    same = {"features.backbone": "alexnet", "features.weights": weights, "features.precision": precision}
    same |= {"proposals.engine": "native", "proposals.limit": 2000, "proposals.min_size": 20}
    detectors = {name: trained(name, data, device, same) for name in ("paper", "fast-rcnn")}

    def steps(detector: rcnn.Detector, image: np.ndarray) -> list[float]:
        seconds = step_seconds(detector, [image])
        return [seconds["convolutions"], seconds["regions"]]

    contenders = {name: lambda image, own=detector: steps(own, image) for name, detector in detectors.items()}
    images = [sample.image() for sample in data]
    if device == "cuda":
        alternate(contenders, images)  # cuDNN makes its plans
    seconds = {name: np.array(timing.results) for name, timing in alternate(contenders, images).items()}
    print(f"\nAlexNet in {detectors['paper'].recipe.features.precision}: convolutions, and the work on each region")
    for name, own in seconds.items():
        print(f"  {name:<10} {own[:, 0].mean() * 1000:8.1f} ms {own[:, 1].mean() * 1000:8.1f} ms")
    paper, fast = (own.sum(axis=1) for own in seconds.values())
    low, high = np.percentile(paper / fast, [10, 90])
    print(f"  fast-rcnn is {paper.sum() / fast.sum():.1f} times as fast ({low:.1f} to {high:.1f})")


def torchvisions(classes: int, device: str) -> FasterRCNN:
    """The same trunk, image size, anchors, dense layers and numbers of boxes, in torchvision's own fp32."""
    trunk = torch.nn.Sequential(*list(resnet18(norm_layer=FrozenBatchNorm2d).children())[:-3])
    trunk.out_channels = 256
    trunk[:5].requires_grad_(False)
    return FasterRCNN(
        trunk,
        classes + 1,
        min_size=600,
        max_size=1000,
        rpn_anchor_generator=AnchorGenerator(),
        rpn_pre_nms_top_n_train=12_000,
        rpn_pre_nms_top_n_test=6000,
        rpn_post_nms_top_n_test=300,
        box_roi_pool=MultiScaleRoIAlign(["0"], 7, 2),
        box_batch_size_per_image=128,
    ).to(device)


def beside_torchvision(data: rcnn.Dataset, device: str) -> None:
    ours, peer = trained("faster-rcnn", data, device, {}), torchvisions(len(data.classes), device).eval()
    pixels, recipe = [sample.image() for sample in data], ours.recipe

    def tensor(image: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(image).to(device).permute(2, 0, 1) / 255

    detect = torch.no_grad()(lambda image: peer([tensor(image)])[0]["boxes"].cpu())
    # cuDNN makes a plan for each size of image when it first meets it.
    passes = [", new sizes", ", sizes met before"] if device == "cuda" else [""]
    for which in passes:
        compare(f"Faster R-CNN with ResNet-18: detection{which}", {"torchvision": detect, "ours": ours.detect}, pixels)

    many = {
        "torchvision": lambda images: list(map(detect, images)),
        "ours": lambda images: list(ours.detect_many(images)),
    }
    compare(f"All {len(pixels)} images, which ours takes in batches or side by side", many, [pixels], rounds=2)

    training = Training(data, recipe, torch.device(device))
    task = JointTask(training.pretrained[0], training)
    task.get_ready([], training.device)
    sgd = Sgd(task, {}, recipe.finetune, recipe.features.precision, 0, max_gradient=recipe.roi.max_gradient)
    optimiser = torch.optim.SGD([p for p in peer.train().parameters() if p.requires_grad], lr=1e-6, momentum=0.9)

    def pair_of(iteration: int) -> list[int]:
        return [(2 * iteration + n) % len(data) for n in range(2)]

    def our_step(iteration: int) -> None:
        sgd.step(
            task.loss, [TrainingImage(InputImage.of(pixels[n]), training.views[n].truth) for n in pair_of(iteration)]
        )
        task.offsets.bias[0].item()  # waits for a card

    def peer_step(iteration: int) -> float:
        pair = pair_of(iteration)
        targets = [
            {
                "boxes": torch.tensor(data[n].boxes, device=device),
                "labels": torch.tensor(data[n].labels, device=device) + 1,
            }
            for n in pair
        ]
        loss = sum(peer([tensor(pixels[n]) for n in pair], targets).values())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    steps = {"torchvision": peer_step, "ours": our_step}
    for which in passes:
        compare(f"A step of training, on two images{which}", steps, range(len(data) // 2))


if __name__ == "__main__":
    parser = new_parser(__doc__)
    parser.add_argument("data", help="labelled images")
    parser.add_argument("--images", type=int, default=8)
    parser.add_argument("--weights", default="", help="AlexNet's, if not the published ones")
    parser.add_argument("--precisions", nargs="*", default=["auto", "fp32"])
    arguments = parser.parse_args()
    print_machine()
    dataset = rcnn.load_dataset(arguments.data).subset(range(arguments.images))
    for name in arguments.precisions:
        network_time(dataset, arguments.weights, name, arguments.device)
    with seeded(0):
        beside_torchvision(dataset, arguments.device)
