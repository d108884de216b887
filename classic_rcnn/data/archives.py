"""Unpacking a tar archive that may be damaged or hostile."""

import gzip
import re
import shutil
import tarfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from classic_rcnn.data.limits import MAX_UNPACKED_BYTES
from classic_rcnn.errors import RcnnError

#: Passes items through while it shows progress; it takes the items, their count and a description.
Track = Callable[[Iterable[Any], int, str], Iterable[Any]]

_ESCAPES = re.compile(r"^/|(^|/)\.\.(/|$)|[\\:]")  # on any operating system


def unpack(archive: Path, inner: str, folder: Path, track: Track) -> None:
    """Add the files under ``*/inner/`` to ``folder``. Only their content is taken: no modes, owners or links."""
    try:
        with tarfile.open(archive) as tar:
            wanted = _wanted(tar, inner, archive)
            for member, parts in track(wanted, len(wanted), f"Unpacking {archive.name}"):
                path = folder.joinpath(*parts)
                path.parent.mkdir(parents=True, exist_ok=True)
                content = tar.extractfile(member)
                assert content is not None
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
            while tar.fileobj.read(2**20):  # gzip checks its CRC only at the very end
                pass
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile):
        raise RcnnError(f"{archive.name} is cut short, damaged or not a tar archive") from None


def _wanted(tar: tarfile.TarFile, inner: str, archive: Path) -> list[tuple[tarfile.TarInfo, tuple[str, ...]]]:
    """Each file to take, with its path below ``inner``. One bad member condemns the whole archive."""
    wanted, size = [], 0
    for member in tar:
        if _ESCAPES.search(member.name) or not (member.isfile() or member.isdir()):
            raise RcnnError(f"{archive.name} holds {member.name!r}: a link, a device or a path out of its folder")
        if (size := size + member.size) > MAX_UNPACKED_BYTES:
            raise RcnnError(f"{archive.name} unpacks past the limit of {MAX_UNPACKED_BYTES // 10**9} GB")
        parts = PurePosixPath(member.name).parts
        if member.isfile() and len(parts) > 2 and parts[1] == inner:
            wanted.append((member, parts[2:]))
    if not wanted:
        raise RcnnError(f"{archive.name} holds no folder {inner}")
    return wanted
