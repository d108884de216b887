"""Where a page may be written. Nothing here loads torch, so that a mistake is told at once."""

from pathlib import Path

from classic_rcnn.outputs import check_output, first_bytes

#: Every page begins with this, which is how an earlier one is known.
MARK = "<!-- Made by rcnn explain, which may overwrite it. -->"


def check_destination(path: Path) -> None:
    """Refuse a path that cannot be written, or that holds anything but an earlier page."""
    refusal = "this file is not a page from rcnn explain, so it is kept; choose another name"
    check_output(path, lambda page: first_bytes(page).startswith(MARK.encode()), refusal)
