"""The command that shows a model at work: explain."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from classic_rcnn.cli import options
from classic_rcnn.cli.detecting import MinScore


def explain(
    image: Annotated[Path, Argument(metavar="IMAGE", help="An image file.")],
    out: Annotated[Path, Option(metavar="PAGE.html", help="The page to write.")],
    model: options.ModelOrBundled = None,
    min_score: MinScore = None,
    device: options.Device = "auto",
) -> None:
    """Follow one image through a model, step by step, on one page."""
    from classic_rcnn.report.explain import api

    trace = api.explain(image, out, model=model, min_score=min_score, device=device)
    print(f"Proposals: {trace.proposal_count:,}. Objects: {len(trace.detections):,}. The page is {out}.")
