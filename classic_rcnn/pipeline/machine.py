"""Where work runs: the device, the workers and the cache. None of these is part of a recipe."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import joblib

from classic_rcnn.errors import RcnnError
from classic_rcnn.pipeline.cache import Cache
from classic_rcnn.pipeline.progress import track
from classic_rcnn.threads import on_one_thread, stream, torch_threads

if TYPE_CHECKING:
    import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_JOBS = 16  # by default: each worker holds an image's features, up to 200 MB


class Machine:
    def __init__(self, device: str = "auto", jobs: int | None = None, cache: str | PathLike[str] | None = None):
        if jobs is not None and jobs < 1:
            raise RcnnError(f"jobs must be 1 or more; got {jobs}")
        self.device_name = device
        self.jobs: int = jobs or min(joblib.cpu_count(), _MOST_JOBS)
        self.cache = Cache(None if cache is None else Path(cache))

    @cached_property
    def device(self) -> "torch.device":
        from classic_rcnn.features.hardware import choose_device

        return choose_device(self.device_name)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item], description: str) -> list[Result]:
        """Run ``function`` on every item in parallel, for results small enough to keep."""
        tasks = (joblib.delayed(on_one_thread)(function, item) for item in items)
        with torch_threads(None):
            results = joblib.Parallel(self.jobs, backend="threading", return_as="generator")(tasks)
            return list(track(results, len(items), description))

    def stream(self, function: Callable[[Item], Result], items: Sequence[Item], description: str) -> Iterator[Result]:
        """Like :meth:`map`, for results that must be used and dropped one by one."""
        return track(stream(function, items, self.jobs), len(items), description)
