"""The cache: arrays on disk under a fingerprint of all that they depend on. Any entry can be computed again."""

import hashlib
import os
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import platformdirs
import safetensors.numpy

from classic_rcnn.arrays import Arrays
from classic_rcnn.errors import RcnnError
from classic_rcnn.files import PARTIAL_PREFIX, write_file

#: The kind of entry that may be the only copy of days of work: fine-tuned networks and their checkpoints.
NETWORKS = "finetuning"
#: Raise this when the code gives another result for the same key. Entries of other versions are only ever evicted.
_VERSION = 2
_ANY_SUFFIX, _RELEASED = ".rcnn-entry*", ".rcnn-released"
_SUFFIX = f".rcnn-entry{_VERSION}"
_ABANDONED_AFTER = 3600  # seconds after which a partial file has no writer


def fingerprint(kind: str, *inputs: object) -> str:
    """A key, ``kind/hash``, for a result that depends on these settings, arrays and other keys."""

    def describe(value: object) -> object:
        array = np.asarray(value)
        return array.dtype.str, array.shape, array.tobytes()

    return f"{kind}/{hashlib.sha256(msgspec.msgpack.encode(inputs, enc_hook=describe)).hexdigest()[:32]}"


def default_folder() -> Path:
    return Path(os.environ.get("RCNN_CACHE") or platformdirs.user_cache_path("classic_rcnn", appauthor=False))


class Cache:
    """Safe for several threads and runs at once. Past its limit, the least recently used entries go.

    An entry of ``NETWORKS`` is evicted by no process until the run that needs it has released it.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = (folder or default_folder()).expanduser().resolve()
        limit = os.environ.get("RCNN_CACHE_GB", "50")
        try:
            self.limit = int(float(limit) * 1e9)
        except (ValueError, OverflowError):
            raise RcnnError(f"RCNN_CACHE_GB must be a number of gigabytes; got {limit!r}") from None
        #: Keys that this process never evicts: the learned results of the run in progress.
        self.pinned: set[str] = set()
        self._written = 0
        self._pruning = threading.Lock()

    def has(self, key: str) -> bool:
        return self.path_of(key).is_file()

    def size_of(self, key: str) -> int:
        """The entry's bytes; 0 if it is missing."""
        try:
            return self.path_of(key).stat().st_size
        except FileNotFoundError:
            return 0

    def read(self, key: str) -> Arrays | None:
        """The entry, or None if it is missing or damaged."""
        try:
            with self.path_of(key).open("rb") as file:
                checksum, content = file.read(4), file.read()
        except FileNotFoundError:
            return None
        if not content or checksum != zlib.crc32(content).to_bytes(4):
            return None
        with suppress(OSError):
            os.utime(self.path_of(key))
        return safetensors.numpy.load(content)

    def write(self, key: str, arrays: Arrays) -> None:
        content = safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
        write_file(self.path_of(key), zlib.crc32(content).to_bytes(4) + content)
        self._written += len(content)
        if self._written > self.limit / 20:
            self.prune()

    def fetch(self, key: str, compute: Callable[[], Arrays], store: bool = True) -> Arrays:
        """The entry, computed now if need be."""
        if (arrays := self.read(key)) is None:
            arrays = compute()
            if store:
                self.write(key, arrays)
        return arrays

    def remove(self, key: str) -> None:
        self.path_of(key).unlink(missing_ok=True)

    def release(self, key: str | None) -> None:
        """Let a fine-tuned network be evicted, now that its run has its result. To use it again takes that back."""
        if key is not None and self.has(key):
            with suppress(OSError):
                self.path_of(key).with_suffix(_RELEASED).touch()

    def entries(self) -> list[tuple[Path, os.stat_result]]:
        """Every entry, least recently used first. Other files in the folder are none of the cache's business."""
        found = []
        for path in self.folder.glob(f"*/*{_ANY_SUFFIX}"):
            with suppress(FileNotFoundError):
                found.append((path, path.stat()))
        return sorted(found, key=lambda entry: entry[1].st_mtime)

    def prune(self, limit: int | None = None) -> int:
        """Evict down to the limit, clear away what killed runs left half written, and return the bytes freed."""
        with self._pruning:
            self._written = freed = 0
            entries, kept = self.entries(), {self.path_of(key) for key in list(self.pinned)}
            kept |= {path for path, stat in entries if _is_needed_network(path, stat)}
            excess = sum(stat.st_size for _, stat in entries) - (self.limit if limit is None else limit)
            for path, stat in entries:
                partial = path.name.startswith(PARTIAL_PREFIX)
                if time.time() - stat.st_mtime > _ABANDONED_AFTER if partial else freed < excess and path not in kept:
                    with suppress(OSError):
                        path.unlink()
                        freed += stat.st_size
                        path.with_suffix(_RELEASED).unlink(missing_ok=True)
            return freed

    def path_of(self, key: str) -> Path:
        return self.folder / f"{key}{_SUFFIX}"


def _is_needed_network(path: Path, stat: os.stat_result) -> bool:
    """Whether an entry is a network or a checkpoint that has not been released since it was last read or written."""
    if path.parent.name != NETWORKS or path.suffix != _SUFFIX:
        return False
    with suppress(FileNotFoundError):
        return path.with_suffix(_RELEASED).stat().st_mtime_ns < stat.st_mtime_ns
    return True
