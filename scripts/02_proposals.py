"""Stage 2: selective search proposes boxes that may hold objects (paper, section 2.1). Draws the first of them."""

from pathlib import Path

from classic_rcnn.boxes import iou
from classic_rcnn.cli.output import print_proposal_quality
from classic_rcnn.cli.scripts import later_script
from classic_rcnn.data.views import in_whole_images
from classic_rcnn.evaluation.recall import proposal_quality
from classic_rcnn.report.drawing import draw_boxes, save_image, sheet
from classic_rcnn.runs.run import Run
from classic_rcnn.training.train import propose


def main(run: Run, picture: Path) -> None:
    propose(run.stages)

    # An object that no proposal covers is lost to every later stage: recall is the detector's ceiling.
    data = run.splits.train
    proposals = in_whole_images(run.stages.views, map(run.stages.proposals, range(len(run.stages.views))))
    print_proposal_quality(run.splits.train_name, proposal_quality(data, proposals))

    sample, boxes = next((s, found) for s, found in zip(data, proposals, strict=True) if len(s.boxes))
    nearest = boxes[iou(sample.boxes, boxes).argmax(axis=1)] if len(boxes) else boxes
    views = {"The first 20": boxes[:20], "The first 200": boxes[:200], "The best for each object": nearest}
    save_image(picture, sheet([draw_boxes(sample.image(), shown) for shown in views.values()], list(views), columns=3))


if __name__ == "__main__":
    later_script("proposals", main)
