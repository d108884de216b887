"""Stage 5: the network describes every proposal by a row of numbers (paper, section 2.1).

Draws a few objects, each followed by the proposals from other images whose rows are most like its own.
"""

from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import normalize

from classic_rcnn import warp
from classic_rcnn.cli.scripts import later_script
from classic_rcnn.report.drawing import save_image, sheet
from classic_rcnn.runs.run import Run
from classic_rcnn.training.train import extract_features


def main(run: Run, picture: Path) -> None:
    training = run.stages
    extract_features(training)

    views, features = training.views, training.model.features
    print(f"A box has {features.pool5_width:,} numbers in pool5, and {features.width:,} for the SVMs.")

    def first_object(number: int, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.array([0]), boxes[:1]

    def proposals(number: int, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = np.arange(len(views[number].truth.boxes), len(boxes))
        return rows, boxes[rows]

    asked = [number for number, view in enumerate(views) if len(view.truth.boxes)][:4]
    queries = normalize(torch.cat([examples.features for examples in training.examples(first_object, asked)]))
    matches: list[list[tuple]] = [[] for _ in asked]
    for number in range(len(views))[-40:]:
        for _, boxes, rows in training.examples(proposals, [number]):
            cosines, best = (queries @ normalize(rows).T).max(dim=1)
            for own, found, cosine, row in zip(asked, matches, cosines.tolist(), best.tolist(), strict=True):
                if number != own:
                    found.append((cosine, views[number], boxes[row]))

    crops, captions = [], []
    for view, found in zip((views[number] for number in asked), matches, strict=True):
        nearest = sorted(found, key=lambda match: -match[0])[:6]
        crops += [warp(v.image(), [box])[0] for _, v, box in [(1, view, view.truth.boxes[0]), *nearest]]
        captions += [run.splits.train.classes[view.truth.labels[0]], *(f"cosine {m[0]:.2f}" for m in nearest)]
    save_image(picture, sheet(crops, captions, columns=min(len(views), 7), cell=160))


if __name__ == "__main__":
    later_script("features", main)
