"""Faster R-CNN: a region proposal network on the shared map takes the place of selective search.

Trains and evaluates. Draws the anchors of one cell, the RPN's best proposals, and the detections.
"""

from pathlib import Path

from classic_rcnn.boxes import from_centres
from classic_rcnn.cli.output import print_metrics, print_proposal_quality
from classic_rcnn.cli.scripts import first_script
from classic_rcnn.data.resizing import input_zoom
from classic_rcnn.evaluation.recall import proposal_quality
from classic_rcnn.model.proposers import anchor_shapes
from classic_rcnn.report.drawing import draw_boxes, draw_detections, save_image, sheet
from classic_rcnn.runs.run import Run
from classic_rcnn.training.train import fine_tune


def main(run: Run, picture: Path) -> None:
    if not run.is_trained:
        fine_tune(run.stages)
    print_metrics(run.evaluate())

    detector, test = run.train(), run.splits.test
    proposals = run.stages.proposals_in(detector, test)
    print_proposal_quality(run.splits.test_name, proposal_quality(test, proposals))

    image, size = test[0].image(), (test[0].width, test[0].height)
    shapes = anchor_shapes(detector.recipe.rpn) / input_zoom(size, detector.recipe.roi.size)[:2]
    views = {
        "The nine anchors of one cell": draw_boxes(image, from_centres([size[0] / 2, size[1] / 2], shapes)),
        "The first 20 proposals": draw_boxes(image, proposals[0][:20]),
        "Detections": draw_detections(image, detector.detect(image), detector.classes),
    }
    save_image(picture, sheet(list(views.values()), list(views), columns=3))


if __name__ == "__main__":
    first_script(main, "faster-rcnn")
