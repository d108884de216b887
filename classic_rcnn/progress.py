"""Telling the user what is going on, on standard error."""

import sys
import time
from collections.abc import Iterable, Iterator

from classic_rcnn.threads import Item
from classic_rcnn.units import duration

_LOG_EVERY = 20  # seconds between lines where there is no terminal to draw a bar in


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def track(items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
    """Pass the items through, showing how far they are and the time left."""
    if sys.stderr.isatty():
        from rich import progress
        from rich.console import Console

        columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
        with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            yield from bar.track(items, total, description=description)
        return
    start = told = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - told > _LOG_EVERY and done < total:
            say(f"{description}: {done:,} of {total:,}, {duration((now - start) * (total - done) / done)} left")
            told = now
