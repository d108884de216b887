"""Stage 3: each box is warped to the network's square input (paper, appendix A). Draws the three ways to do it.

Crops are cheap and large, so none is stored: the later stages warp as they go.
"""

from pathlib import Path

import numpy as np

from classic_rcnn.cli.scripts import later_script
from classic_rcnn.ops.warping import warp
from classic_rcnn.report.drawing import save_image, sheet
from classic_rcnn.runs.run import Run


def main(run: Run, picture: Path) -> None:
    settings = run.stages.recipe.warp
    print(f"This run warps to {settings.size} pixels, {settings.mode}, with {settings.context} of context.")

    number, view = next((n, view) for n, view in enumerate(run.stages.views) if len(view.truth.boxes))
    boxes = np.vstack([view.truth.boxes[:2], run.stages.proposals(number)[:2]])
    ways = [(mode, p) for mode in ("anisotropic", "square-context", "square-pad") for p in (0, settings.context)]
    crops = [
        warp(view.image(), boxes, mode=mode, size=settings.size, context=p, fill=settings.fill) for mode, p in ways
    ]
    by_box = [crop for row in zip(*crops, strict=True) for crop in row]
    captions = [f"{mode}, p = {p}" for mode, p in ways] * len(boxes)
    save_image(picture, sheet(by_box, captions, columns=len(ways), cell=200))


if __name__ == "__main__":
    later_script("warping", main)
