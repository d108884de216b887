"""Fast R-CNN: the convolutions run once an image, and the scores and the boxes are learned together.

Trains and evaluates. Draws a test image's proposals, the cells of the map that a few of them read, and the detections.
"""

from pathlib import Path

from classic_rcnn.cli.output import print_metrics
from classic_rcnn.cli.scripts import first_script
from classic_rcnn.data.resizing import input_zoom
from classic_rcnn.report.drawing import draw_boxes, draw_detections, save_image, sheet
from classic_rcnn.report.explain.trace import follow
from classic_rcnn.runs.run import Run
from classic_rcnn.training.train import fine_tune, propose


def main(run: Run, picture: Path) -> None:
    if not run.is_trained:
        propose(run.stages)
        fine_tune(run.stages)
    print_metrics(run.evaluate())

    detector, image = run.train(), run.splits.test[0].image()
    trace, features = follow(detector, image), detector.model.features
    boxes, (height, width, channels) = trace.in_view.first.boxes, trace.in_view.maps[0].cells.shape
    print(f"All {len(boxes):,} boxes share one map of {height} x {width} x {channels}.")

    # Max pooling reads whole cells, so a box is rounded to sixteenths of the network's input.
    read = (
        trace.in_view.arrays.get("cells read", boxes)[:5]
        * features.stride
        / input_zoom(image.shape[1::-1], features.size)
    )
    views = {
        "The first 5 proposals": draw_boxes(image, boxes[:5]),
        f"The cells that each pools to {features.grid} x {features.grid}": draw_boxes(image, read),
        "Detections": draw_detections(image, trace.detections, detector.classes),
    }
    save_image(picture, sheet(list(views.values()), list(views), columns=3))


if __name__ == "__main__":
    first_script(main, "fast-rcnn")
