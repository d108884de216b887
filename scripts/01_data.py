"""Stage 1: read the labelled images, choose the splits, and start a run folder. Draws the ground truth."""

from pathlib import Path

from classic_rcnn.cli.scripts import first_script
from classic_rcnn.report.drawing import draw_labels, save_image, sheet
from classic_rcnn.runs.run import Run


def main(run: Run, picture: Path) -> None:
    data = run.splits.train
    print(f"{len(data):,} training images hold {sum(len(sample.boxes) for sample in data):,} boxes.")

    shown = data.samples[:6]
    drawn = [draw_labels(sample.image(), sample, data.classes) for sample in shown]
    save_image(picture, sheet(drawn, [sample.name for sample in shown], columns=3))


if __name__ == "__main__":
    first_script(main)
