"""Where a page may be written. Nothing here loads torch, so that a mistake is told at once."""

import os
from pathlib import Path

from classic_rcnn.errors import RcnnError

#: Every page begins with this, which is how an earlier one is known.
MARK = "<!-- Made by rcnn explain, which may overwrite it. -->"


def check_destination(path: Path) -> None:
    """Refuse a path that cannot be written, or that holds anything but an earlier page."""
    if path.is_dir():
        raise RcnnError(f"--out {path}: this is a folder; name a file, such as {path / 'explain.html'}")
    if os.path.lexists(path) and not _is_page(path):
        raise RcnnError(f"--out {path}: this file is not a page from rcnn explain, so it is kept; choose another name")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise RcnnError(f"--out {path}: {folder} is not a folder that can be written to")


def _is_page(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MARK)) == MARK.encode()
