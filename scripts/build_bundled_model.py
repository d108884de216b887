"""Rebuild the model that ships in the package: the modern preset on VOC 2007, scored on its test split.

The localiser has learned from nearly all of trainval in pretraining, so a short tuning is enough. That and the SVMs
take the quarter of those images that pretraining saw at the preset's own size, whose maps it left in the cache.
"""

import argparse
from pathlib import Path

from pretrain_localiser import SIZES, size_for, without

from classic_rcnn import Recipe, load_dataset
from classic_rcnn.cli.main import run_plainly
from classic_rcnn.cli.output import print_metrics
from classic_rcnn.data.splits import Splits
from classic_rcnn.detector import BUNDLED
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.run import Run

SETTINGS = {"pooling.size": max(SIZES), "localiser.iterations": 600, "localiser.rate": 0.0006}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc2007", type=Path, help="the folder with Annotations, ImageSets and JPEGImages")
    parser.add_argument("--leave-out", type=Path, help="a data set whose val images are not to be learned")
    parser.add_argument("--test-images", type=int, help="score only the first so many")
    parser.add_argument("--out", type=Path, default=Path("runs/voc07"), help="the run folder")
    args = parser.parse_args()

    train, test = without(load_dataset(args.voc2007, "trainval"), args.leave_out), load_dataset(args.voc2007, "test")
    train = train.subset(number for number, sample in enumerate(train) if size_for(sample, SIZES) == max(SIZES))
    splits = Splits(train, test.subset(range(len(test))[: args.test_images]), "trainval", "test", [])
    with Run(args.out, splits, Recipe.preset("modern", SETTINGS), Machine()) as run:
        run.train().save(BUNDLED)
        print_metrics(run.evaluate())
    print(f"Saved in {BUNDLED}. Bring its figures in docs/performance.md and the README up to date.")


if __name__ == "__main__":
    run_plainly(main)
