"""Stage 7: ridge regression moves each box towards its object (paper, appendix C). Draws boxes before and after."""

from pathlib import Path

import numpy as np

from classic_rcnn.cli.scripts import later_script
from classic_rcnn.data.views import sample_views
from classic_rcnn.model.images import InputImage
from classic_rcnn.ops.batching import upload
from classic_rcnn.report.drawing import draw_boxes, save_image, sheet
from classic_rcnn.runs.run import Run
from classic_rcnn.training.matching import best_match, regression_pairs
from classic_rcnn.training.train import fit_regressors

BEFORE, AFTER = (240, 80, 60), (40, 220, 100)


def main(run: Run, picture: Path) -> None:
    training = run.stages
    if not fit_regressors(training):
        print(f"refinement is {training.recipe.refinement}: there is no regressor to train.")
        return

    # For each object in some test images, take the first proposal near it, and let its class's regressor move it.
    model, drawn, captions = training.bare_model, [], []
    for view in [view for view in sample_views(run.splits.test, training.recipe) if len(view.truth.boxes)][:6]:
        images, truth = [InputImage.of_view(view)], view.truth
        proposals = training.search(images[0])
        near, objects = regression_pairs(proposals, truth, 0.5)
        objects, first = np.unique(objects, return_index=True)
        if len(objects):
            before = proposals[near[first]]
            boxes, labels = upload(before, model.device), upload(truth.labels[objects], model.device)
            features = model.features(images, model.backbone(images), [boxes])
            after = model.refiner(features, boxes, upload(np.arange(len(before)), model.device), labels).cpu().numpy()
            old, new = (best_match(boxes, truth.boxes)[1].mean() for boxes in (before, after))
            drawn.append(draw_boxes(draw_boxes(view.image(), before, BEFORE), after, AFTER))
            captions.append(f"IoU {old:.2f} (red) to {new:.2f} (green)")
    if drawn:
        save_image(picture, sheet(drawn, captions, columns=3))


if __name__ == "__main__":
    later_script("regression", main)
