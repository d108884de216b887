"""The command that shows a model at work: explain."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from classic_rcnn.cli import options
from classic_rcnn.cli.detecting import MinScore


def explain(
    image: Annotated[Path, Argument(metavar="IMAGE", help="An image file.")],
    out: Annotated[Path, Option(metavar="PAGE.html", help="The page to write.")],
    model: Annotated[
        Path | None, Option(metavar="RUN", help="A run folder or a saved model; by default the bundled VOC model.")
    ] = None,
    min_score: MinScore = None,
    device: options.Device = "auto",
) -> None:
    """Follow one image through a model, step by step, on one page."""
    from classic_rcnn.data.images import load_image
    from classic_rcnn.report.explain.destination import check_destination

    check_destination(out)
    pixels = load_image(image)

    from classic_rcnn.detector import Detector
    from classic_rcnn.report.explain.page import write_explanation
    from classic_rcnn.report.explain.trace import follow

    trace = follow(Detector.load(model, device=device), pixels, min_score)
    name = "the bundled VOC model" if model is None else f"the model “{model.resolve().name}”"
    write_explanation(out, trace, title=image.name, model=name)
    print(f"Proposals: {trace.proposal_count:,}. Objects: {len(trace.detections):,}. The page is {out}.")
