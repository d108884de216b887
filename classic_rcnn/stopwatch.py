"""Adding up where the time goes."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """``with watch("step"):`` adds the block's time to ``watch.seconds["step"]``, from any thread."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._adding = threading.Lock()

    @contextmanager
    def __call__(self, step: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        with self._adding:
            self.seconds[step] = self.seconds.get(step, 0.0) + time.perf_counter() - started
