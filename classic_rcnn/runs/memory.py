"""Memory: how much a stage took, and what to set when there is too little."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count

import psutil

from classic_rcnn.errors import RcnnError

_SAMPLE_EVERY = 0.05  # seconds
_SAMPLES_A_SEARCH = 10  # for workers, which is slower
# How torch on a card, torch on a CPU, oneDNN and OpenCV say it. None of them raises MemoryError.
_SHORTAGES = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc", "insufficient memory")
_ADVICE = {
    "proposals": "--jobs, or proposals.size",
    "finetuning": "finetune.foreground and finetune.background, or warp.size; for Fast and Faster R-CNN, "
    "roi.images or roi.size",
    "maps": "--jobs, or pooling.size",
    "localiser": "--jobs, or pooling.size",
    "svms": "svm.memory_gb, or --jobs",
    "regression": "regression.max_pairs",
}


@dataclass
class Peak:
    bytes: int = 0


@contextmanager
def peak_memory() -> Iterator[Peak]:
    """Watch the resident memory of this process and its workers during the block."""
    peak, process, ended = Peak(), psutil.Process(), threading.Event()

    def watch() -> None:
        workers: list[psutil.Process] = []
        for sample in count():
            if sample % _SAMPLES_A_SEARCH == 0:
                workers = process.children()
            with suppress(psutil.Error):  # a worker has ended
                peak.bytes = max(peak.bytes, sum(one.memory_info().rss for one in (process, *workers)))
            if ended.wait(_SAMPLE_EVERY):
                return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield peak
    finally:
        ended.set()
        watcher.join()


@contextmanager
def advising_on_memory(stage: str = "") -> Iterator[None]:
    """Turn any library's failure to allocate into a message that names the settings that govern this stage's need."""
    try:
        yield
    except RcnnError:
        raise
    except Exception as error:
        text = str(error).lower()
        if not isinstance(error, MemoryError) and not any(words in text for words in _SHORTAGES):
            raise
        where = "the card's memory" if "cuda" in text else "memory"
        other = ", or use --device cpu" if "cuda" in text else ""
        advice = _ADVICE.get(stage, "--jobs, or proposals.limit")
        raise RcnnError(f"{where} ran out{f' in {stage}' * bool(stage)}; lower {advice}{other}") from None
