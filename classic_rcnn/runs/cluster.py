"""The connection to a Dask cluster. Importing this needs the extra ``cluster``."""

import logging
import os
import uuid
from asyncio import CancelledError
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import distributed
import numpy as np

from classic_rcnn import __version__
from classic_rcnn.errors import RcnnError
from classic_rcnn.progress import track
from classic_rcnn.runs.cache import Cache

PATIENCE = 5.0  #: seconds, for the scheduler to answer, and again for a first worker to join


class Cluster:
    def __init__(self, address: str, cache: Cache) -> None:
        """Connect, and make sure that every worker has this version and shares the cache."""
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # its faults reach the user as messages
        try:
            self.client = distributed.Client(address, timeout=PATIENCE, set_as_default=False)
        except (OSError, ValueError) as error:
            raise RcnnError(f"--scheduler {address}: no Dask scheduler answers there ({error})") from None
        try:
            self._check_workers(address, cache)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.client.close()

    def _check_workers(self, address: str, cache: Cache) -> None:
        try:
            self.client.wait_for_workers(1, PATIENCE)
        except TimeoutError:
            raise RcnnError(f"--scheduler {address}: no workers; start one with `dask worker {address}`") from None
        for worker, version in self.client.run(metadata.version, "classic_rcnn", on_error="return").items():
            if version != __version__:
                raise RcnnError(f"the worker {worker} needs classic_rcnn {__version__} installed")
        cache.write(token := f"jobs/{uuid.uuid4().hex}", {"token": np.zeros(1)})
        try:  # a worker's own folder of the same name would not hold the token
            self.require_visible(cache.path_of(token), f"the cache {cache.folder}; give --cache a shared folder")
        finally:
            cache.remove(token)

    def require_visible(self, path: Path, what: str) -> None:
        for worker, sees in self.client.run(os.path.exists, str(path), on_error="ignore").items():
            if not sees:
                raise RcnnError(f"the worker {worker} cannot see {what}, at the same path on every machine")

    @property
    def width(self) -> int:
        """How many tasks can run at once."""
        return max(len(self.client.nthreads()), 1)

    def run(self, task: Callable[..., str | None], calls: Sequence[tuple[Any, ...]], name: str) -> Iterator[str | None]:
        """Call ``task`` on the workers. It gives None, or a message if it failed; and so does a call that is lost.

        Dask hands a dead worker's calls to the others, and waits for a new worker if there are none.
        """
        futures = [self.client.submit(task, *call, pure=False) for call in calls]
        try:
            yield from track(map(_outcome, futures), len(calls), f"{name} (cluster)")
        finally:
            for future in futures:
                future.release()


def _outcome(future: distributed.Future) -> str | None:
    try:
        return future.result()
    except distributed.KilledWorker:
        return "a task killed every worker that it ran on; give them more memory (dask worker --memory-limit)"
    except (Exception, CancelledError) as error:
        return f"the cluster lost a task ({type(error).__name__}); is the scheduler still running?"
