"""Stage 5: the network describes every proposal by a row of numbers (paper, section 2.1).

Draws a few objects, each followed by the proposals from other images whose rows are most like its own.
"""

from pathlib import Path

import numpy as np

from classic_rcnn import warp
from classic_rcnn.cli.scripts import later_script
from classic_rcnn.report.drawing import save_image, sheet
from classic_rcnn.runs.run import Run


def main(run: Run, picture: Path) -> None:
    run.complete("features")

    store, patches = run.stages.store, run.stages.patches
    print(
        f"A box has {store.extractor.pool5_width:,} numbers in pool5, and {store.extractor.top_width:,} for the SVMs."
    )

    def directions(pool5: np.ndarray) -> np.ndarray:
        rows = store.extractor.top(pool5)
        return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)

    asked = [patch for patch in patches if len(patch.truth.boxes)][:4]
    queries = directions(np.vstack([store.objects(patch).pool5(np.array([0])) for patch in asked]))
    matches: list[list[tuple]] = [[] for _ in asked]
    for patch in patches[-40:]:
        regions = store.proposals(patch)
        likeness = queries @ directions(regions.pool5(np.arange(len(regions.boxes)))).T
        for own, found, row in zip(asked, matches, likeness, strict=True):
            if patch is not own:
                found += [(row[best], patch, regions.boxes[best]) for best in np.argsort(-row)[:1]]

    crops, captions = [], []
    for patch, found in zip(asked, matches, strict=True):
        nearest = sorted(found, key=lambda match: -match[0])[:6]
        crops += [warp(p.image(), [box])[0] for _, p, box in [(1, patch, patch.truth.boxes[0]), *nearest]]
        captions += [run.splits.train.classes[patch.truth.labels[0]], *(f"cosine {m[0]:.2f}" for m in nearest)]
    save_image(picture, sheet(crops, captions, columns=min(len(patches), 7), cell=160))


if __name__ == "__main__":
    later_script("features", main)
