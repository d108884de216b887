"""What a run can say before its slow work starts."""

import shutil

import numpy as np
import psutil

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.records import listed
from classic_rcnn.data.views import sample_views
from classic_rcnn.progress import say
from classic_rcnn.runs.feature_store import feature_bytes
from classic_rcnn.runs.stages import Stages
from classic_rcnn.units import file_size

_BASE_MEMORY = 1e9  # torch, a network and an image's features


def check_before_starting(stages: Stages, test: Dataset | None = None) -> None:
    """Raise what can be known before slow work, and say what the run will need."""
    say_the_plan(stages)
    cache = stages.machine.cache
    if "svms" in stages.keys and not cache.has(stages.keys["svms"]):
        _check_memory(stages.recipe.svm.memory_gb)
    if not cache.has(stages.keys.get("features") or stages.keys["finetuning"]):
        views = [
            *(stages.views if "features" in stages.keys else ()),
            *(sample_views(test, stages.recipe) if test else ()),
        ]
        if needed := feature_bytes(stages.pretrained[0], views, stages.recipe, stages.device):
            make_room(stages, needed, f"Features need about {file_size(needed)}")


def say_the_plan(stages: Stages) -> None:
    data, recipe, machine = stages.data, stages.recipe, stages.machine
    labels = np.concatenate([view.truth.labels for view in stages.views])
    if missing := [name for label, name in enumerate(data.classes) if label not in labels]:
        unless = " unless held-out images have them" * recipe.learn_held_out
        say(f"Classes with no training boxes, which will never be detected{unless}: {listed(missing)}.")
    if stages.derived:
        say("Chosen for this data: " + ", ".join(f"{k}={v}" for k, v in stages.derived.items()) + ".")
    if len(stages.views) > len(data):
        say(f"The objects are small, so the images are cut into {len(stages.views) - len(data):,} tiles.")
    say(f"Computing on {machine.device} in {recipe.features.precision}, {machine.jobs} images at a time.")


def make_room(stages: Stages, needed: float, need: str) -> None:
    """Say the need beside what is free, and keep the cache from filling the disk."""
    cache = stages.machine.cache
    cache.folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(cache.folder).free
    say(f"{need} in {cache.folder}; {file_size(free)} is free.")
    if needed > free:
        cache.limit = min(cache.limit, sum(stat.st_size for _, stat in cache.entries()) + int(0.8 * free))
    if needed > cache.limit:
        say(
            f"The cache may hold only {file_size(cache.limit)}, so some will be computed more than once. "
            "To avoid that, free some space, or raise RCNN_CACHE_GB."
        )


def _check_memory(negatives_gb: float) -> None:
    """Where the system kills a process that takes too much, this is the only message that there can be."""
    if (available := psutil.virtual_memory().available) < 2e9 * negatives_gb + _BASE_MEMORY:
        say(f"Only {file_size(available)} of memory is free. If the run is killed, lower svm.memory_gb or --jobs.")
