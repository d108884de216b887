"""The accuracy of ``modern`` when it trains on a few images, over several random draws of them."""

from pathlib import Path

import numpy as np
from timing import new_parser

from classic_rcnn import Recipe
from classic_rcnn.evaluation.metrics import compute_metrics
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.source import Source
from classic_rcnn.runs.stages import Stages

LINE = "COCO AP {:.1%}, VOC07 mAP {:.1%}, counts off by {:.1%}; the stages took {:.0f} s"


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, required=True)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--train-split")
    parser.add_argument("--test-split")
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()

    splits = Source.of(args.data, train_split=args.train_split, test_split=args.test_split).splits()
    scores = []
    for draw in range(args.draws):
        few = splits.train.subset(np.random.default_rng(draw).permutation(len(splits.train))[: args.images])
        stages = Stages(few, Recipe.preset("modern"), Machine(args.device, args.jobs))
        detector = stages.detector()
        metrics = compute_metrics(splits.test, stages.detect(detector, splits.test), detector.min_score)
        true, found = np.array([[count["true"], count["found"]] for count in metrics["counts"].values()]).T
        figures = metrics["coco"]["AP"], metrics["voc07"]["mAP"], np.abs(found - true).sum() / true.sum()
        scores.append((*figures, sum(stages.seconds.values())))
        print(f"Draw {draw}: {LINE.format(*scores[-1])}", flush=True)
    print(f"Mean of {args.draws} draws of {args.images} images: {LINE.format(*np.mean(scores, axis=0))}")


if __name__ == "__main__":
    main()
