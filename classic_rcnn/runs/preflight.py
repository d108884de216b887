"""What a run can say before its slow work starts."""

import shutil

import numpy as np
import psutil

from classic_rcnn.data.records import listed
from classic_rcnn.progress import say
from classic_rcnn.runs.stages import Stages
from classic_rcnn.units import file_size

_BASE_MEMORY = 1e9  # torch, a network and an image's features


def check_before_starting(stages: Stages, test_images: int = 0) -> None:
    """Raise what can be known before slow work, and say what the run will need."""
    say_the_plan(stages)
    cache = stages.machine.cache
    if "svms" in stages.keys and not cache.has(stages.keys["svms"]):
        _check_memory(stages.recipe.svm.memory_gb)
    if not cache.has(stages.keys.get("features") or stages.keys["finetuning"]):
        needed = feature_bytes(stages, test_images)
        make_room(stages, needed, f"Features need about {file_size(needed)}")


def say_the_plan(stages: Stages) -> None:
    data, recipe, machine = stages.data, stages.recipe, stages.machine
    labels = np.concatenate([patch.truth.labels for patch in stages.patches])
    if missing := [name for label, name in enumerate(data.classes) if label not in labels]:
        say(f"Classes with no training boxes, which will never be detected: {listed(missing)}.")
    if stages.derived:
        say("Chosen for this data: " + ", ".join(f"{k}={v}" for k, v in stages.derived.items()) + ".")
    if len(stages.patches) > len(data):
        say(f"The objects are small, so the images are cut into {len(stages.patches) - len(data):,} tiles.")
    say(f"Computing on {machine.device} in {recipe.features.precision}, {machine.jobs} images at a time.")


def feature_bytes(stages: Stages, test_images: int) -> float:
    """Of the test images, and of the training images if any stage reads them."""
    images = test_images + len(stages.data) * ("features" in stages.keys)
    return images * len(stages.patches) / len(stages.data) * stages.network.bytes_a_patch()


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
