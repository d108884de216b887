"""Fast R-CNN: the convolutions run once an image, and the scores and the boxes are learned together.

Trains and evaluates. Draws a test image's proposals, the cells of the map that a few of them read, and the detections.
"""

from pathlib import Path

from classic_rcnn.cli.output import print_metrics
from classic_rcnn.cli.scripts import first_script
from classic_rcnn.report.drawing import draw_boxes, draw_detections, save_image, sheet
from classic_rcnn.runs.run import Run
from classic_rcnn.successors.trunk import STRIDE, input_zoom


def main(run: Run, picture: Path) -> None:
    print_metrics(run.evaluate())

    detector, image = run.train(), run.splits.test[0].image()
    regions, grid = detector.regions(image), detector.extractor.network.backbone.grid
    height, width, channels = regions.feature_map.shape
    print(f"All {len(regions.boxes):,} boxes share one map of {height} x {width} x {channels}.")

    # Max pooling reads whole cells, so a box is rounded to sixteenths of the network's input.
    last = [0, 0, 1, 1] if detector.recipe.roi.pooling == "max" else 0
    read = (regions.cells[:5] + last) * STRIDE / input_zoom(image.shape[1::-1], detector.recipe.roi.size)
    views = {
        "The first 5 proposals": draw_boxes(image, regions.boxes[:5]),
        f"The cells that each pools to {grid} x {grid}": draw_boxes(image, read),
        "Detections": draw_detections(image, detector.detect(image), detector.classes),
    }
    save_image(picture, sheet(list(views.values()), list(views), columns=3))


if __name__ == "__main__":
    first_script(main, "fast-rcnn")
