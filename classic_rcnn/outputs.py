"""The one guard on all that a command writes: it replaces only its own work, and shares a folder with no other."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import filelock

from classic_rcnn.errors import RcnnError
from classic_rcnn.files import OUTPUT_MARK, write_file

_LOCK = ".rcnn-lock"


def check_output(
    path: Path, may_replace: Callable[[Path], object] | None, refusal: str, *, is_folder: bool = False
) -> None:
    """Raise unless a file, or a folder, can be written at ``path`` without the loss of anything of the user's.

    ``may_replace`` is asked about a file, or a folder that is not empty, which is there already. If it says no, the
    error is the path and the ``refusal``. With None, nothing may be there, not even a hidden file in the folder.
    """
    if os.path.lexists(path):
        if path.is_dir() != is_folder:
            found, needed = ("not a folder", "a folder") if is_folder else ("a folder", "a file")
            raise RcnnError(f"{path}: is {found}, and {needed} is needed; give another --out")
        if is_folder:
            is_free = is_empty(path, "*") if may_replace is None else is_empty(path) or may_replace(path)
        else:
            is_free = may_replace is not None and path.is_file() and may_replace(path)
        if not is_free:
            raise RcnnError(f"{path}: {refusal}")
    parent = next(place for place in (path, *path.absolute().parents)[0 if is_folder else 1 :] if place.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise RcnnError(f"{path}: {parent} is not a folder that can be written to")


def is_empty(folder: Path, names: str = "[!.]*") -> bool:
    """Whether a folder is missing, or holds nothing but empty folders. By default hidden names do not count."""
    return all(entry.is_dir() and not entry.is_symlink() and is_empty(entry, names) for entry in folder.glob(names))


def move_into_empty(draft: Path, folder: Path) -> None:
    """Put a finished folder in the place of one that holds no files. A file that has come there since stops it."""
    target = folder.resolve()
    for empty in (*sorted(target.rglob("*"), reverse=True), target) if target.exists() else ():
        empty.rmdir()
    draft.rename(target)


def mark_if_empty(folder: Path) -> None:
    """Mark a new folder of results, so that it is never read as data. One that holds a user's files may be data."""
    if is_empty(folder):
        write_file(folder / OUTPUT_MARK, "")


def first_bytes(path: Path) -> bytes:
    """Enough of a file to tell which program wrote it."""
    with path.open("rb") as file:
        return file.read(4096)


def lock_folder(folder: Path) -> AbstractContextManager[object]:
    """Make the folder, and keep other commands out of it from now until the end of a ``with`` block on the result.

    The operating system holds the lock, and lets go of it when the process ends, even by a kill.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(folder / _LOCK, thread_local=False).acquire(timeout=0)
    except filelock.Timeout:
        raise RcnnError(f"{folder}: another command is writing here; wait for it, or choose another folder") from None
