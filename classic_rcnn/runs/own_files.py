"""Writing results into a folder that may hold the user's files too."""

import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from classic_rcnn.files import PARTIAL_PREFIX, digest_of
from classic_rcnn.outputs import check_output, lock_folder


class OwnFiles:
    """Keeps a list of the files that it wrote, with their hashes, and replaces only those, if they are unchanged.

    A file is made in a hidden folder, then listed, and only then moved into place. So whenever the program is stopped,
    every file that it has left in sight is whole and on the list.
    """

    def __init__(self, folder: Path, listing: Path) -> None:
        self.folder, self._listing = folder, listing
        self.scratch = folder / f"{PARTIAL_PREFIX}results"

    def check(self, paths: Iterable[Path], sources: Iterable[Path]) -> None:
        """Refuse, before any work, to write over a file of the user's or over one of the ``sources``."""
        own = set(self._listing.read_bytes().splitlines()) if self._listing.is_file() else set()
        read = {source.resolve() for source in sources}

        def may_replace(path: Path) -> bool:
            return self._line(path, path) in own and path.resolve() not in read

        check_output(self.folder, lambda _: True, "", is_folder=True)
        for path in filter(os.path.lexists, paths):
            check_output(path, may_replace, "would be overwritten; move it, or choose another --out")

    @contextmanager
    def working(self) -> Iterator[None]:
        """Make the hidden folder, in place of any that a killed process left, and remove it afterwards."""
        with lock_folder(self.folder):
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir(exist_ok=True)
            try:
                yield
            finally:
                shutil.rmtree(self.scratch, ignore_errors=True)

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path. What the block writes there becomes ``path``."""
        draft = self.scratch / f"{uuid.uuid4().hex}{path.suffix}"
        try:
            yield draft
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), str(path)) from None
        if draft.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._listing.parent.mkdir(exist_ok=True)
            with self._listing.open("ab") as file:  # a full disk may have cut the last line short, so start a new one
                file.write(b"\n" + self._line(path, draft))
            draft.replace(path)

    def _line(self, path: Path, content: Path) -> bytes:
        return json.dumps([path.relative_to(self.folder).as_posix(), digest_of(content)]).encode()
