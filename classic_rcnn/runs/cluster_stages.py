"""Stages whose heavy parts go to a cluster.

A task names a job in the shared cache, and leaves its results in that cache. The stage then runs as it does on one
machine, and finds its work done: so the result is the same, and whatever has gone missing is computed again.
"""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import torch

from classic_rcnn.arrays import Arrays
from classic_rcnn.data.dataset import Dataset
from classic_rcnn.data.views import SampleView, sample_views
from classic_rcnn.detections import Detections
from classic_rcnn.detector import Detector
from classic_rcnn.errors import RcnnError, message_of
from classic_rcnn.model.images import InputImage
from classic_rcnn.model.own_parts import NO_OWN_PARTS, OwnParts
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.runs.cache import Cache
from classic_rcnn.runs.job import Job, JobSettings
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.memory import advising_on_memory
from classic_rcnn.runs.stages import Stages
from classic_rcnn.runs.trial import Trial
from classic_rcnn.threads import torch_threads

_MOST_VIEWS, _TASKS_A_WORKER = 64, 4

# torch's and LIBLINEAR's random states belong to the process, so a worker with several threads takes turns.
_one_task_at_a_time = threading.Lock()


def stages_for(data: Dataset, recipe: Recipe, machine: Machine, own: OwnParts = NO_OWN_PARTS) -> Stages:
    if own and machine.cluster is not None:
        raise RcnnError("parts of your own are code, which is never sent to a cluster; train without a scheduler")
    return (Stages if machine.cluster is None else ClusterStages)(data, recipe, machine, own)


class ClusterStages(Stages):
    def compute(self, stage: str, compute: Callable[[], Arrays]) -> Arrays:
        if stage == "proposals" or (stage in ("maps", "features") and self.device.type == "cpu"):
            self.spread(stage, self.data)
        if stage == "svms":  # each step of mining needs the last one's SVMs, so this is one task
            self._run("svms", self.data, [(0, 0)])
            if (arrays := self.cached(stage)) is not None:
                return arrays
        return compute()

    def detect(self, detector: Detector, data: Dataset) -> list[Detections]:
        # A model that was read from its run folder may have no network in the cache for the workers to load.
        has_network = "finetuning" not in self.keys or self.cache.has(self.keys["finetuning"])
        if has_network and self.device.type == "cpu" and self.has_room_for(data, detector.model):
            self.spread("detection", data)
        elif "proposals" in self.keys:
            self.spread("proposals", data)
        return super().detect(detector, data)

    def spread(self, stage: str, data: Dataset) -> None:
        """Have the workers do a stage's work on each of these images."""
        assert self.machine.cluster is not None
        count = len(sample_views(data, self.recipe))
        step = max(min(count // (_TASKS_A_WORKER * self.machine.cluster.width), _MOST_VIEWS), 1)
        self._run(stage, data, [(start, start + step) for start in range(0, count, step)])

    def _run(self, stage: str, data: Dataset, spans: list[tuple[int, int]]) -> None:
        assert self.machine.cluster is not None
        with _posted(self, data) as job:
            calls = [(str(self.machine.cache.folder), job, stage, *span) for span in spans]
            if failures := list(filter(None, self.machine.cluster.run(_perform, calls, stage))):
                raise RcnnError(f"on the cluster: {failures[0]}")


def run_trials(variants: Sequence[Stages], test: Dataset) -> Iterator[Trial | str | None]:
    """Train and test each variant on a worker. Each gives a trial; a message; or None if the cache lost it."""
    machine = variants[0].machine
    assert machine.cluster is not None
    with ExitStack() as stack:
        jobs = [stack.enter_context(_posted(stages, test)) for stages in variants]
        calls = [(str(machine.cache.folder), job, "trial", 0, 0) for job in jobs]
        for job, failure in zip(jobs, machine.cluster.run(_perform, calls, "variants"), strict=True):
            arrays = machine.cache.read(f"{job}-trial")
            yield failure or (None if arrays is None else Trial.from_arrays(arrays))


@contextmanager
def _posted(stages: Stages, other: Dataset) -> Iterator[str]:
    """The key of a job, which is in the cache during the block."""
    machine, recipe = stages.machine, stages.recipe.flat()
    assert machine.cluster is not None
    files = {key: Path(recipe[key]).absolute() for key in ("features.weights", "localiser.weights") if recipe[key]}
    recipe |= {key: str(path) for key, path in files.items()}
    settings = JobSettings(recipe, stages.keys, machine.device.type, torch.get_num_threads(), machine.cache.limit)
    arrays = Job(settings, stages.data, other).arrays()
    for path in filter(None, (other[0].path, *files.values())):
        machine.cluster.require_visible(path.absolute(), f"{path}; the images and weights must be in a shared folder")
    machine.cache.write(key := f"jobs/{uuid.uuid4().hex}", arrays)
    try:
        yield key
    finally:
        machine.cache.remove(key)
        machine.cache.remove(f"{key}-trial")


def _perform(folder: str, key: str, stage: str, start: int, stop: int) -> str | None:
    """A task, on a worker."""
    try:
        with _one_task_at_a_time, advising_on_memory(stage):
            job, stages, views = _opened(folder, key)
            with torch_threads(job.settings.threads):
                if stage == "trial":
                    stages.machine.cache.write(f"{key}-trial", Trial.run(stages, job.other).arrays())
                elif stage == "svms":
                    stages.result(stage)
                else:
                    with torch_threads(1):  # an image has one thread on one machine too, and more would round otherwise
                        _prepare(stages, stage, views[start:stop])
    except Exception as error:
        return message_of(error)
    return None


def _prepare(stages: Stages, stage: str, views: Sequence[SampleView]) -> None:
    """Do a stage's work on each of these views, into the cache."""
    if stage != "proposals" and "finetuning" in stages.keys:
        stages.result("finetuning")
    for image in map(InputImage.of_view, views):
        if "proposals" in stages.keys and stage != "maps":
            stages.search(image)
        if stage != "proposals":
            stages.store.fill(replace(image, objects=None) if stage == "detection" else image)


@lru_cache(maxsize=1)
def _opened(folder: str, key: str) -> tuple[Job, Stages, list[SampleView]]:
    if (arrays := Cache(Path(folder)).read(key)) is None:
        raise RcnnError(f"a worker cannot see the cache {folder}; give --cache a shared folder")
    job = Job.from_arrays(arrays)
    machine = Machine(job.settings.device, 1, folder)
    machine.cache.limit = job.settings.cache_limit
    machine.cache.pinned.add(key)  # for the workers that join later
    stages = Stages(job.train, Recipe().override(job.settings.recipe), machine)
    if stages.keys != job.settings.keys:
        raise RcnnError(
            "a worker would compute another result: its weights differ, or its processor does. "
            "On unlike processors, set features.precision=fp32"
        )
    return job, stages, sample_views(job.other, stages.recipe)
