"""Make the README's picture, docs/pictures/steps.jpg: four steps of the bundled model on two photographs.

Both come with scikit-image, whose docstrings give their terms:

- ``skimage.data.astronaut``, Eileen Collins, from the NASA Great Images database: "No known copyright restrictions,
  released into the public domain."
- ``skimage.data.chelsea``, a cat: "No copyright restrictions. CC0 by the photographer (Stefan van der Walt)."
"""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from skimage import data

from classic_rcnn import Detector
from classic_rcnn.files import atomic_path
from classic_rcnn.report.explain.decision_steps import best_proposals
from classic_rcnn.report.explain.pictures import YELLOW, Picture
from classic_rcnn.report.explain.region_steps import localiser, proposals
from classic_rcnn.report.explain.trace import Trace, follow

PICTURE = Path(__file__).parents[1] / "docs" / "pictures" / "steps.jpg"
TITLES = ["Objectness", "Proposals", "Scored boxes", "Detections"]
INK = "#181e2a"
SCORED = 12  # boxes shown; the best of each class has its score


def panels(trace: Trace) -> list[Picture]:
    photograph, found, best = Picture.of(trace.image), trace.detections, best_proposals(trace, SCORED)
    names = [f"{trace.detector.classes[n]} {score:.2f}" for n, score in zip(found.labels, found.scores, strict=True)]
    leaders = best.select(np.unique(best.labels, return_index=True)[1])
    scores = [f"{score:.2f}" for score in leaders.scores]
    return [
        localiser(trace.in_view.arrays)["objectness"],
        proposals(trace, trace.followed)["first"],
        photograph.dimmed().boxed(best.boxes, YELLOW, "plain").boxed(leaders.boxes, YELLOW, "bold", scores),
        photograph.boxed(found.boxes, YELLOW, "bold", names),
    ]


def draw(axes: Axes, picture: Picture) -> None:
    axes.imshow(picture.pixels, extent=(0, 100, 100, 0), aspect="auto", interpolation="hanning")
    axes.set_axis_off()
    for (x, y, width, height), colour, line, text in picture.outlines:
        shade = np.divide(colour, 255)
        axes.add_patch(Rectangle((x, y), width, height, fill=False, color=shade, lw=3 if line == "bold" else 1.1))
        if text:
            tag = {"facecolor": shade, "linewidth": 0, "pad": 4}
            side, edge, inset = ("left", x, 4) if x < 50 else ("right", x + width, -4)
            axes.annotate(
                text,
                (edge, y + height),
                (inset, 4),
                textcoords="offset points",
                ha=side,
                va="bottom",
                bbox=tag,
                size=12,
            )


def main() -> None:
    detector, photographs = Detector.load(), [data.astronaut()[:340], data.chelsea()]  # both are now 3 by 2
    figure = Figure((16, 5.75), dpi=100)
    margins = {"left": 0.005, "right": 0.995, "bottom": 0.014, "top": 0.922, "wspace": 0.02, "hspace": 0.03}
    grid = figure.subplots(len(photographs), len(TITLES), gridspec_kw=margins)
    for row, photograph in zip(grid, photographs, strict=True):
        for axes, picture in zip(row, panels(follow(detector, photograph)), strict=True):
            draw(axes, picture)
    for number, (axes, title) in enumerate(zip(grid[0], TITLES, strict=True), 1):
        axes.set_title(f"{number}  {title}", loc="left", color=INK, size=16, weight="bold", pad=9)
    with atomic_path(PICTURE) as partial:
        figure.savefig(partial, pil_kwargs={"quality": 74, "optimize": True, "subsampling": 0})
    print(f"{PICTURE}: {PICTURE.stat().st_size / 1000:.0f} KB")


if __name__ == "__main__":
    main()
