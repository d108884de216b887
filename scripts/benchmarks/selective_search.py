"""Time selective search beside OpenCV's own Fast preset, one thread each, and measure the boxes."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from timing import compare, new_parser, print_machine

from classic_rcnn import Dataset, RcnnError, load_dataset, selective_search
from classic_rcnn.evaluation.recall import proposal_quality
from classic_rcnn.proposals.opencv import segmentation_module
from classic_rcnn.proposals.search import shrink

PEER = "OpenCV Fast preset"
SIZE = 500
WORKER_IMAGES = 40


def opencv_preset(image: np.ndarray) -> np.ndarray:
    """OpenCV's boxes in its own order. A large image is shrunk for it, just as for our engines."""
    searched = shrink(image, SIZE)
    search = segmentation_module().createSelectiveSearchSegmentation()
    search.setBaseImage(cv2.cvtColor(searched, cv2.COLOR_RGB2BGR))
    search.switchToSelectiveSearchFast()
    boxes = search.process().astype(np.float32)
    boxes[:, 2:] += boxes[:, :2]
    return boxes * (image.shape[1] / searched.shape[1])


def photographs(dataset: Dataset, images: list[np.ndarray]) -> None:
    contenders = {
        PEER: opencv_preset,
        "opencv engine": partial(selective_search, engine="opencv"),
        "native engine": selective_search,
    }
    timings = compare(f"Fast mode, for each of {len(images)} images", contenders, images)
    print(f"\n{'':20}{'boxes':>8}{'recall':>8}{'MABO':>8}{'first 300':>11}   (per cent)")
    for name, timing in timings.items():
        quality = proposal_quality(dataset, timing.results)
        line = f"  {name:<18}{quality['boxes_per_image']:8.0f}"
        if quality["recall"] is not None:
            recall, mabo, first = quality["recall"], quality["mabo"], quality["recall_at"]["300"]
            line += f"{100 * recall:8.1f}{100 * mabo:8.1f}{100 * first:11.1f}"
        print(line)


def odd_images(photograph: np.ndarray, rounds: int) -> None:
    cases = {
        "Flat, 500 x 375": np.full((375, 500, 3), 128, np.uint8),
        "Noise, 500 x 375": np.random.default_rng(0).integers(0, 256, (375, 500, 3), np.uint8),
        "Large, 6000 x 4000, shrunk for both": cv2.resize(photograph, (6000, 4000)),
    }
    for title, image in cases.items():
        compare(title, {PEER: opencv_preset, "native engine": selective_search}, [image], rounds)


def search_all(images: list[np.ndarray], workers: int) -> None:
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(selective_search, images))


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("data", type=Path, help="a labelled data set")
    parser.add_argument("--split", default="val")
    parser.add_argument("--images", type=int, default=100, help="how many, from the start of the split")
    parser.add_argument("--rounds", type=int, default=5, help="repeats of the odd images and of the workers")
    args = parser.parse_args()
    if min(args.images, args.rounds) < 1:
        parser.error("--images and --rounds must be 1 or more")
    try:
        dataset = load_dataset(args.data, split=args.split)
        dataset = dataset.subset(range(min(args.images, len(dataset))))
        images = [sample.image() for sample in dataset]
    except RcnnError as error:
        parser.error(str(error))

    cv2.setNumThreads(1)
    print_machine()
    photographs(dataset, images)
    odd_images(images[0], args.rounds)
    batch = images[:WORKER_IMAGES]
    workers = {"one thread": partial(search_all, workers=1), "two threads": partial(search_all, workers=2)}
    compare(f"Native engine, {len(batch)} images in all", workers, [batch], args.rounds)


if __name__ == "__main__":
    main()
