"""Stage 7: ridge regression moves each box towards its object (paper, appendix C). Draws boxes before and after."""

from pathlib import Path

import numpy as np

from classic_rcnn.boxes import decode
from classic_rcnn.cli.scripts import later_script
from classic_rcnn.report.drawing import draw_boxes, save_image, sheet
from classic_rcnn.runs.patches import patches_of
from classic_rcnn.runs.run import Run
from classic_rcnn.training.matching import best_match, regression_pairs

BEFORE, AFTER = (240, 80, 60), (40, 220, 100)


def main(run: Run, picture: Path) -> None:
    run.complete("regression")

    stages = run.stages
    if stages.recipe.refinement != "ridge":
        print(f"refinement is {stages.recipe.refinement}: there is no regressor to train.")
        return

    # For each object in some test images, take the first proposal near it, and let its class's regressor move it.
    regressors, drawn, captions = stages.regressors(), [], []
    for patch in [patch for patch in patches_of(run.splits.test, stages.recipe) if len(patch.truth.boxes)][:6]:
        regions, truth = stages.store.proposals(patch), patch.truth
        near, objects = regression_pairs(regions.boxes, truth, 0.5)
        objects, first = np.unique(objects, return_index=True)
        if len(objects):
            offsets = regressors(regions.pool5(near[first])).reshape(len(objects), -1, 4)
            before = regions.boxes[near[first]]
            after = decode(before, offsets[np.arange(len(objects)), truth.labels[objects]])
            old, new = (best_match(boxes, truth.boxes)[1].mean() for boxes in (before, after))
            drawn.append(draw_boxes(draw_boxes(patch.image(), before, BEFORE), after, AFTER))
            captions.append(f"IoU {old:.2f} (red) to {new:.2f} (green)")
    if drawn:
        save_image(picture, sheet(drawn, captions, columns=3))


if __name__ == "__main__":
    later_script("regression", main)
