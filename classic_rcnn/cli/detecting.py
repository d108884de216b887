"""The commands that use a model: detect and evaluate."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from classic_rcnn.cli import options
from classic_rcnn.errors import RcnnError
from classic_rcnn.units import image_count

MinScore = Annotated[
    float | None, Option(metavar="S", min=0, max=1, help="The least score kept; by default the model's own.")
]


def detect(
    sources: Annotated[list[Path], Argument(metavar="SOURCE...", help="Images, videos, or folders of them.")],
    model: Annotated[
        Path | None, Option(metavar="RUN", help="A run folder or a saved model; by default the bundled VOC model.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="For drawn images, counts and results.")] = Path("detections"),
    export: Annotated[
        str | None, Option(metavar="FORMAT", help="Also write coco, voc or yolo labels, to correct and train on.")
    ] = None,
    min_score: MinScore = None,
    device: options.Device = "auto",
    jobs: options.Jobs = None,
    as_json: options.Json = False,
) -> None:
    """Find objects in images, folders and videos, and draw them."""
    from collections import Counter

    from classic_rcnn.cli.output import print_json, print_table
    from classic_rcnn.runs.detect_folder import DetectFolder
    from classic_rcnn.runs.inputs import find_inputs

    folder = DetectFolder(out, export)
    inputs = find_inputs(sources)
    folder.check(inputs)

    from classic_rcnn.detector import Detector
    from classic_rcnn.runs.detect import detect_all
    from classic_rcnn.runs.machine import Machine

    detector = Detector.load(model, device=device)
    frames, faults = detect_all(detector, inputs, folder, min_score, Machine(device, jobs))
    if as_json:
        print_json([frame.document(detector.classes) for frame in frames])
    elif frames:
        counts = Counter(detector.classes[label] for frame in frames for label in frame.found.labels)
        if counts:
            print_table(["Class", "Found"], counts.most_common())
        print(f"Images: {len(frames):,}. Objects: {counts.total():,}. Pictures, counts and results are in {out}.")
        if export:
            print(f"The labels are in {folder.labels}.")
    if faults:
        raise RcnnError("\n".join(["these files could not be read:", *faults]))


def evaluate(
    data: options.Data,
    model: options.Model = None,
    detections: Annotated[Path | None, Option(metavar="FILE", help="Any tool's COCO results.")] = None,
    split: options.Split = None,
    min_score: Annotated[
        float | None, Option(metavar="S", help="Where TP, FP and FN are counted; by default the model's, or 0.5.")
    ] = None,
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
    name, dataset = evaluation_split(Source.of(data, format, images).read(need_images=detections is None), split)
    say(f"Evaluating on {name} ({image_count(len(dataset))}).")
    if detections is not None:
        from classic_rcnn.evaluation.metrics import compute_metrics
        from classic_rcnn.evaluation.results import read_results

        metrics = compute_metrics(dataset, read_results(detections, dataset), 0.5 if min_score is None else min_score)
    else:
        from dataclasses import replace

        from classic_rcnn.detector import Detector
        from classic_rcnn.runs import evaluating
        from classic_rcnn.runs.run_folder import warn_if_trained_on

        assert model is not None
        detector = Detector.load(model, device=device)
        warn_if_trained_on(model, dataset)
        metrics = evaluating.evaluate(
            detector if min_score is None else replace(detector, min_score=min_score), dataset, jobs=jobs
        )
    (print_json if as_json else print_metrics)(metrics)
