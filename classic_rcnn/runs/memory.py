"""Memory: how much a stage took, and what to set when there is too little."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from classic_rcnn.errors import RcnnError

_SAMPLE_EVERY = 0.05  # seconds
# How torch on a card, torch on a CPU, oneDNN and OpenCV say it. None of them raises MemoryError.
_SHORTAGES = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc", "insufficient memory")
_ADVICE = {
    "proposals": "--jobs, or proposals.size",
    "finetuning": "finetune.foreground and finetune.background, or warp.size; for Fast and Faster R-CNN, "
    "roi.images or roi.size",
    "maps": "--jobs, or pooling.size",
    "svms": "svm.memory_gb, or --jobs",
    "regression": "regression.max_pairs",
}


@dataclass
class Peak:
    bytes: int = 0


@contextmanager
def peak_memory() -> Iterator[Peak]:
    """Watch this process's resident memory during the block."""
    peak, process, ended = Peak(), psutil.Process(), threading.Event()

    def watch() -> None:
        while True:
            peak.bytes = max(peak.bytes, process.memory_info().rss)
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
