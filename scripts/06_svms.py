"""Stage 6: one linear SVM a class, with hard-negative mining (paper, section 2.3). Draws the hardest negatives."""

from pathlib import Path

from classic_rcnn import warp
from classic_rcnn.cli.scripts import later_script
from classic_rcnn.report.drawing import save_image, sheet
from classic_rcnn.runs.run import Run
from classic_rcnn.training.train import fit_svms


def main(run: Run, picture: Path) -> None:
    training = run.stages
    result = fit_svms(training)

    if not result:
        print("classifier is softmax: the fine-tuned network scores the boxes, and no SVM is trained.")
        return

    # These are the boxes that each SVM most takes for its class, though the labels say otherwise.
    hardest, crops, captions = result["hardest"], [], []
    for name, origins in zip(run.splits.train.classes[:20], hardest, strict=False):
        for number, box in origins[origins[:, 0] >= 0]:
            crops.append(warp(training.views[number].image(), [training.boxes(number)[box]])[0])
            captions.append(f"not {name}")
    if crops:
        save_image(picture, sheet(crops, captions, columns=hardest.shape[1], cell=150))


if __name__ == "__main__":
    later_script("svms", main)
