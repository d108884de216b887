"""The SVM stage beside the features that it reads: time and memory, and how near mining comes to one fit on everything.

It uses AlexNet's pool5 with no fine-tuning, 2,000 boxes an image, and all of the data's classes.
"""

import numpy as np
import torch
from timing import new_parser, print_machine

import classic_rcnn as rcnn
from classic_rcnn.model.heads import Linear
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.stages import Stages
from classic_rcnn.training import svm_examples
from classic_rcnn.training.liblinear import fit_liblinear
from classic_rcnn.training.solvers import BIAS_MULTIPLIER

POOL5 = {"features.layer": "pool5", "finetune.iterations": 0, "proposals.engine": "native", "proposals.limit": 2000}


def objectives(stages: Stages, classes: int) -> None:
    """This holds every row in memory, which takes 0.4 GB an image."""
    settings, scale = stages.recipe.svm, float(stages.results["features"]["scales"][1])
    examples = [*svm_examples.positives(stages)[0], *svm_examples.negatives(stages)]
    rows = torch.cat([some.features.cpu() for some in examples]).mul_(scale)
    targets = np.vstack([some.targets for some in examples])
    mined = Linear.from_arrays(stages.results["svms"], "classifier")

    def objective(weights: torch.Tensor, bias: torch.Tensor, y: torch.Tensor) -> float:
        losses = (1 - y * (rows @ weights + bias)).relu() * torch.where(y > 0, settings.positive_weight, y.abs())
        return float(weights @ weights / 2 + (bias / BIAS_MULTIPLIER) ** 2 / 2 + settings.c * losses.sum())

    for label in np.argsort(-(targets > 0).sum(axis=0), kind="stable")[:classes]:
        whole, y = fit_liblinear(rows, targets[:, [label]], settings, seed=0, jobs=1), torch.tensor(targets[:, label])
        ours, best = (
            objective(mined.weights[label] / scale, mined.bias[label], y),
            objective(whole.weights[0], whole.bias[0], y),
        )
        print(
            f"  {stages.data.classes[label]}: mined {ours:.5f}, one fit {best:.5f}, {ours / best - 1:+.2%}", flush=True
        )


if __name__ == "__main__":
    parser = new_parser(__doc__)
    parser.add_argument("data")
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--weights", default="", help="AlexNet's, if not the published ones")
    parser.add_argument("--cache", help="a stage that this holds already is reported with the time that it took then")
    parser.add_argument("--passes", type=int, default=1)
    parser.add_argument(
        "--objectives", type=int, default=0, metavar="N", help="compare those of the N commonest classes"
    )
    args = parser.parse_args()
    print_machine()
    data = rcnn.load_dataset(args.data, "train").subset(range(args.images))
    recipe = rcnn.Recipe.preset("paper", POOL5 | {"features.weights": args.weights, "svm.passes": args.passes})
    stages = Stages(data, recipe, Machine(args.device, cache=args.cache))
    stages.result("proposals")
    print(f"{stages.model.features.width:,} numbers a box")  # so that no stage's time includes building the model
    for name in ("features", "svms"):
        result = stages.result(name)
        print(f"{name}: {float(result['seconds']):.1f} s, {float(result['memory']) / 1e9:.2f} GB", flush=True)
    if args.objectives:
        objectives(stages, args.objectives)
