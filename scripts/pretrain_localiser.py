"""Pretrain the localiser that ships in the package. The same command goes on from where it was stopped."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

from classic_rcnn import Dataset, Recipe, load_dataset
from classic_rcnn.cli.main import run_plainly
from classic_rcnn.data.dataset import Sample
from classic_rcnn.files import write_file
from classic_rcnn.model.localiser import Localiser
from classic_rcnn.model.localiser_weights import in_16_bits
from classic_rcnn.ops.seeding import seeded
from classic_rcnn.progress import say, track
from classic_rcnn.runs.cache import fingerprint
from classic_rcnn.runs.fingerprints import described
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.stages import Stages
from classic_rcnn.training.localiser_descent import WEIGHT_DECAY, Descent
from classic_rcnn.training.localising import lessons
from classic_rcnn.training.muon import Muon

#: Each image is seen at one of these sizes. A small view costs less, and it makes VOC's large objects small.
SIZES = (266, 266, 266, 350, 350, 434, 518, 518)
BATCH, RATE = 12, 0.003
CHECKPOINT_EVERY = 60  # seconds


def size_for(sample: Sample, sizes: Sequence[int]) -> int:
    return sizes[int(sample.digest, 16) % len(sizes)]


def without(data: Dataset, other: Path | None) -> Dataset:
    """The images that are not in the val split of another data set, by their names."""
    spared = {Path(sample.name).stem for sample in load_dataset(other, split="val")} if other else set()
    return data.subset(number for number, sample in enumerate(data) if Path(sample.name).stem not in spared)


def at_each_size(data: Dataset, recipe: Recipe, sizes: Sequence[int], machine: Machine) -> list[Stages]:
    """A share of the images for each size, with their maps in the cache."""
    own_sizes, shares = np.array([size_for(sample, sizes) for sample in data]), []
    for size in np.unique(own_sizes).tolist():
        sized = recipe.override({"pooling.size": size, "pooling.zoom": 0})
        shares.append(stages := Stages(data.subset(np.flatnonzero(own_sizes == size)), sized, machine))
        stages.store_features(stages.views)
    return shares


def optimisers(localiser: Localiser) -> list[torch.optim.Optimizer]:
    """Muon for the hidden layers' weights. AdamW for the rest: the pixels' layer, the heads, the biases and norms."""
    named = dict(localiser.named_parameters())
    hidden = [name for name, one in named.items() if one.ndim > 1 and "_head." not in name and "stem.0." not in name]
    return [
        Muon([named.pop(name) for name in hidden], RATE, WEIGHT_DECAY),
        torch.optim.AdamW(named.values(), RATE, weight_decay=0, fused=True),
    ]


def pretrain(data: Dataset, recipe: Recipe, out: Path, iterations: int, sizes: Sequence[int] = SIZES) -> None:
    machine = Machine()
    shares = at_each_size(data, recipe, sizes, machine)
    sources = {view: source for stages in shares for source in [lessons(stages)] for view in stages.views}

    with seeded(0):
        localiser = Localiser(shares[0].bare_model.backbone.channels, len(data.classes)).to(machine.device)
    descent = Descent(
        *(localiser, optimisers(localiser), list(sources), lambda view: sources[view](view), iterations, BATCH),
        in_bf16=shares[0].recipe.features.precision == "bf16",
    )
    key = fingerprint("pretraining", described(data), recipe.features, iterations, sizes, BATCH, RATE)
    if (checkpoint := machine.cache.read(key)) is not None:
        descent.restore(checkpoint)
        say(f"Going on from iteration {len(descent.losses):,}.")
    due = time.monotonic() + CHECKPOINT_EVERY
    for _ in track(descent.run(machine.jobs), iterations - len(descent.losses), "pretraining"):
        if time.monotonic() > due:
            machine.cache.write(key, descent.checkpoint())
            due = time.monotonic() + CHECKPOINT_EVERY
    write_file(out, safetensors.numpy.save(in_16_bits(localiser)))
    print(f"The last losses average {np.mean(descent.losses[-200:]):.3f}. Give {out} as localiser.weights.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="labelled images, such as VOC 2007")
    parser.add_argument("--split", default="trainval")
    parser.add_argument("--leave-out", type=Path, help="a data set whose val images are not to be learned")
    parser.add_argument("--backbone", default=Recipe.preset("modern").features.backbone)
    parser.add_argument("--iterations", type=int, default=6000, help=f"each of {BATCH} images")
    parser.add_argument("--out", type=Path, default=Path("localiser.safetensors"))
    args = parser.parse_args()

    data = without(load_dataset(args.data, split=args.split), args.leave_out)
    pretrain(data, Recipe.preset("modern", {"features.backbone": args.backbone}), args.out, args.iterations)


if __name__ == "__main__":
    run_plainly(main)
