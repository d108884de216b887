"""Stage 4: the network learns to tell warped objects from background (paper, section 2.3). Draws the loss."""

from pathlib import Path

from classic_rcnn.cli.scripts import later_script
from classic_rcnn.report.plots import loss_curve, save_figure
from classic_rcnn.runs.run import Run
from classic_rcnn.training.train import fine_tune


def main(run: Run, picture: Path) -> None:
    result = fine_tune(run.stages)

    if losses := list(result.get("losses", [])):
        print(f"Over {len(losses):,} iterations the loss went from {losses[0]:.3f} to {losses[-1]:.3f}.")
        save_figure(picture, loss_curve(losses))
    else:
        print("finetune.iterations is 0: the network stays as it was pretrained.")


if __name__ == "__main__":
    later_script("finetuning", main)
