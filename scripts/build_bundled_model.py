"""Rebuild the model that ships in the package: the modern preset on VOC 2007 trainval, scored on its test split."""

import argparse
from pathlib import Path

from classic_rcnn import Recipe
from classic_rcnn.cli.main import run_plainly
from classic_rcnn.cli.output import print_metrics
from classic_rcnn.detector import BUNDLED
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.run import Run
from classic_rcnn.runs.source import Source


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc2007", type=Path, help="the folder with Annotations, ImageSets and JPEGImages")
    parser.add_argument("--out", type=Path, default=Path("runs/voc07"), help="the run folder")
    args = parser.parse_args()

    source = Source.of(args.voc2007, train_split="trainval", test_split="test")
    with Run(args.out, source.splits(args.out), Recipe.preset("modern"), Machine(), source=source) as run:
        run.train().save(BUNDLED)
        print_metrics(run.evaluate())
    print(f"Saved in {BUNDLED}. Bring its figures in docs/performance.md and the README up to date.")


if __name__ == "__main__":
    run_plainly(main)
