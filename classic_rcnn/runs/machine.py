"""Where work runs: the device, the workers and the cache. None of these is part of a recipe."""

from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from classic_rcnn.errors import RcnnError
from classic_rcnn.progress import track
from classic_rcnn.runs.cache import Cache
from classic_rcnn.threads import Item, Result, default_jobs, stream

if TYPE_CHECKING:
    import torch

    from classic_rcnn.runs.cluster import Cluster


class MachineOptions(NamedTuple):
    device: str
    jobs: int
    cache: Path
    scheduler: str | None


class Machine:
    """With a ``scheduler``, use it in a ``with`` block, which ends the connection."""

    def __init__(
        self,
        device: str = "auto",
        jobs: int | None = None,
        cache: str | PathLike[str] | None = None,
        scheduler: str | None = None,
    ):
        self.device_name = device
        self.jobs = default_jobs(jobs)
        self.cache = Cache(None if cache is None else Path(cache))
        #: Enough to make the same machine in another process.
        self.options = MachineOptions(device, self.jobs, self.cache.folder, scheduler)
        self.cluster = None if scheduler is None else _connect(scheduler, self.cache)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.cluster is not None:
            self.cluster.close()

    @property
    def description(self) -> str:
        import torch

        cores = f"{self.jobs} CPU {'core' if self.jobs == 1 else 'cores'}"
        return f"{torch.cuda.get_device_name()} and {cores}" if self.device.type == "cuda" else cores

    @cached_property
    def device(self) -> "torch.device":
        from classic_rcnn.ops.precision import choose_device

        return choose_device(self.device_name)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item], description: str) -> list[Result]:
        """Run ``function`` on every item in parallel, for results small enough to keep."""
        return list(track(stream(function, items, self.jobs, ahead=64), len(items), description))


def _connect(address: str, cache: Cache) -> "Cluster":
    if find_spec("distributed") is None:
        raise RcnnError('--scheduler needs Dask: in a clone of classic_rcnn, run pip install ".[cluster]"')
    from classic_rcnn.runs.cluster import Cluster

    return Cluster(address, cache)
