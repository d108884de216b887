"""Stage 8: calibrate and save the model; detect in the test images; score them. Draws precision against recall."""

from pathlib import Path

from classic_rcnn.cli.output import print_metrics
from classic_rcnn.cli.scripts import later_script
from classic_rcnn.evaluation.results import read_results
from classic_rcnn.evaluation.voc import pr_curves
from classic_rcnn.report.plots import precision_recall, save_figure
from classic_rcnn.runs.run import Run
from classic_rcnn.training.train import calibrate


def main(run: Run, picture: Path) -> None:
    if not run.is_trained:
        calibrate(run.stages)
    metrics = run.evaluate()  # each image goes through RCNN.forward, in classic_rcnn/model/rcnn.py
    print_metrics(metrics)
    print(f"The model is in {run.folder / 'model'}, and the report in {run.folder / 'report.html'}.")

    test = run.splits.test
    curves = pr_curves(test, read_results(run.folder / "detections.json", test))
    save_figure(picture, precision_recall(curves, metrics["voc07"]["per_class"]))


if __name__ == "__main__":
    later_script("evaluation", main)
