"""The commands that use a model: detect, evaluate and export."""

import math
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from classic_rcnn.cli import options
from classic_rcnn.errors import RcnnError
from classic_rcnn.units import image_count

MinScore = Annotated[
    float | None, Option(metavar="S", min=0, max=1, help="The least score kept; by default the model's own.")
]
NmsIou = Annotated[
    float | None,
    Option(metavar="I", min=0, max=1, help="The overlap over which NMS drops a box."),
]
_MODELS = "A run folder, a saved model or an ONNX file"
AnyModel = Annotated[Path | None, Option("--model", metavar="RUN", help=f"{_MODELS}.")]
AnyModelOrBundled = Annotated[
    Path | None, Option("--model", metavar="RUN", help=f"{_MODELS}; by default the bundled one.")
]
_SCORES = "S|CLASS=S,..."


def detect(
    sources: Annotated[list[Path], Argument(metavar="SOURCE...", help="Images, videos, or folders of them.")],
    model: AnyModelOrBundled = None,
    out: Annotated[Path, Option(metavar="DIR", help="For drawn images, counts and results.")] = Path("detections"),
    export: Annotated[
        str | None, Option(metavar="FORMAT", help="Also write coco, voc or yolo labels, to correct and train on.")
    ] = None,
    min_score: Annotated[
        str | None, Option(metavar=_SCORES, help="The least score kept; by default the model's own.")
    ] = None,
    nms_iou: NmsIou = None,
    every: Annotated[int, Option(metavar="N", min=1, help="Take every Nth frame of a video.")] = 1,
    device: options.Device = "auto",
    jobs: options.Jobs = None,
    as_json: options.Json = False,
) -> None:
    """Find objects in images, folders and videos, and draw them."""
    from classic_rcnn.cli.output import print_found, print_json_list
    from classic_rcnn.data.inputs import find_inputs
    from classic_rcnn.progress import say
    from classic_rcnn.runs.detect_folder import DetectFolder

    asked = _parse_scores(min_score, low=0, high=1)
    inputs, passed_over = find_inputs(sources)
    folder = DetectFolder(out, inputs, export)
    if passed_over:
        say(f"Passed over, being neither images nor videos: {', '.join(map(str, passed_over))}")

    from classic_rcnn.detector import Detector
    from classic_rcnn.runs.detect import detect_all
    from classic_rcnn.threads import default_jobs

    detector = Detector.load(model, device=device).with_settings(min_score=asked, nms_iou=nms_iou)
    with folder.open(detector.classes) as rows, detector.job_of(len(inputs)):
        faults = detect_all(detector, folder, rows, default_jobs(jobs), every)
        if as_json:
            print_json_list(row.document() for row in rows)
        elif rows:
            print_found(rows)
            print(f"Pictures, counts and results are in {out}.")
            if export:
                print(f"The labels are in {folder.labels}.")
    if faults:
        raise RcnnError("\n".join(["these files could not be read, or not to their end:", *faults]))


def evaluate(
    data: options.Data,
    model: AnyModel = None,
    detections: Annotated[Path | None, Option(metavar="FILE", help="Any tool's COCO results.")] = None,
    split: options.Split = None,
    min_score: Annotated[
        str | None, Option(metavar=_SCORES, help="Where TP, FP and FN are counted; by default the model's, or 0.5.")
    ] = None,
    nms_iou: NmsIou = None,
    format: options.Format = None,
    images: options.Images = None,
    device: options.Device = "auto",
    jobs: options.Jobs = None,
    as_json: options.Json = False,
) -> None:
    """Score a model, or a file of detections, against labelled images."""
    from classic_rcnn.cli.output import print_json, print_metrics
    from classic_rcnn.data.splits import evaluation_split
    from classic_rcnn.progress import say
    from classic_rcnn.runs.source import Source

    if (model is None) == (detections is None):
        raise RcnnError("give either --model RUN or --detections FILE")
    if detections is not None and nms_iou is not None:
        raise RcnnError("--nms-iou needs --model: a file of detections has been through NMS already")
    asked = _parse_scores(min_score)  # another tool's scores may have any range
    collection = Source.of(data, format, images).read(need_images=detections is None)
    if detections is not None:
        from classic_rcnn.evaluation.scoring import score_results

        metrics = score_results(detections, collection, split, 0.5 if asked is None else asked)
    else:
        from classic_rcnn.detector import Detector
        from classic_rcnn.runs import evaluating

        assert model is not None
        name, dataset = evaluation_split(collection, split)
        say(f"Evaluating on {name} ({image_count(len(dataset))}).")
        detector = Detector.load(model, device=device).with_settings(nms_iou=nms_iou)
        metrics = evaluating.evaluate(detector, dataset, min_score=asked, jobs=jobs)
    (print_json if as_json else print_metrics)(metrics)


def export(
    out: Annotated[Path, Option(metavar="FILE.onnx|FOLDER", help="An ONNX file, or a new or empty folder.")],
    model: AnyModelOrBundled = None,
    min_score: Annotated[str | None, Option(metavar=_SCORES, help="A threshold to save in place of its own.")] = None,
    nms_iou: NmsIou = None,
    int8: Annotated[bool, Option("--int8", help="A smaller, faster ONNX file of a transformer backbone.")] = False,
) -> None:
    """Write a model with all that it needs: as an ONNX file that runs without torch, or as a folder."""
    from classic_rcnn.detector import BUNDLED, Detector, check_export
    from classic_rcnn.model.onnx.file import check_exportable, is_onnx
    from classic_rcnn.model.storage import read_document
    from classic_rcnn.recipe.recipe import Recipe

    asked, source = _parse_scores(min_score, low=0, high=1), model or BUNDLED
    check_export(out, int8)
    if is_onnx(out) and not is_onnx(source):  # before loading, which is slow, and fails without a maker's own code
        check_exportable(Recipe().override(read_document(source)[1]["recipe"]), out)
    Detector.load(source, device="cpu").with_settings(min_score=asked, nms_iou=nms_iou).export(out, int8=int8)
    print(f"The model is in {out}. Give that {'file' if is_onnx(out) else 'folder'} as --model.")


def _parse_scores(text: str | None, low: float = -math.inf, high: float = math.inf) -> float | dict[str, float] | None:
    """The value of ``--min-score``: one number, or a number for each of some classes."""

    def number(written: str) -> float:
        try:
            score = float(written)
        except ValueError:
            raise RcnnError(f"--min-score takes a number, or pairs as in cat=0.3,dog=0.6; got {text!r}") from None
        if not low <= score <= high:
            raise RcnnError(f"--min-score must be from {low:g} to {high:g}; got {written}")
        return score

    if text is None or "=" not in text:
        return None if text is None else number(text)
    # A pair ends at the first comma after its "=", so a class's name may hold commas.
    pairs = re.findall(r"([^=]*)=?([^,]*),?", text)
    return {name: number(score) for name, score in pairs if name or score}
