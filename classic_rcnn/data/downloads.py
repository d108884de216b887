"""Downloading public data sets.

Work goes on in a hidden folder, and the data set takes its name in one step once it is whole.
"""

import hashlib
import shutil
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import filelock
import requests

from classic_rcnn.data.archives import Track, unpack
from classic_rcnn.errors import RcnnError
from classic_rcnn.files import PARTIAL_PREFIX
from classic_rcnn.outputs import check_output, move_into_empty


class Archive(NamedTuple):
    url: str
    name: str  #: as a browser saves it
    inner: str  #: the data set's folder, one level down in the archive
    md5: str | None = None  #: where one is published


def _voc(year: int, name: str, md5: str) -> Archive:
    return Archive(f"https://thor.robots.ox.ac.uk/pascal/VOC/voc{year}/{name}", name, f"VOC{year}", md5)


_BCCD_COMMIT = "d272fb14cdff6e473fafeeeba32aba5f560e9e43"

DATA_SETS = {
    "voc2007": [
        _voc(2007, "VOCtrainval_06-Nov-2007.tar", "c52e279531787c972589f7e41ab4ae64"),
        _voc(2007, "VOCtest_06-Nov-2007.tar", "b6e924de25625d8de591ea690078ad9f"),
    ],
    "voc2012": [_voc(2012, "VOCtrainval_11-May-2012.tar", "6cd6e144f989b92b3379bac3b3de84fd")],
    "bccd": [
        Archive(
            f"https://github.com/Shenggan/BCCD_Dataset/archive/{_BCCD_COMMIT}.tar.gz",
            f"BCCD_Dataset-{_BCCD_COMMIT}.tar.gz",
            "BCCD",
        )
    ],
}

_WHOLE_MARK = ".rcnn-download"
_CHUNK = 10**6  # a megabyte, the unit of progress
_TIMEOUTS = (5, 30)  # seconds to connect, and between bytes


def download_data(name: str, parent: Path, track: Track) -> Path:
    """Make ``parent/name`` hold a data set of ``DATA_SETS``, and return that folder.

    An archive that lies in ``parent`` already is used, and left there.
    """
    if name not in DATA_SETS:
        raise RcnnError(f"unknown data set {name!r}; choose from {', '.join(DATA_SETS)}")
    folder, work = parent / name, parent / f"{PARTIAL_PREFIX}{name}"
    if _is_whole(folder):
        return folder
    work.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(work / "lock", timeout=0):
            if not _is_whole(folder):  # another run may just have ended
                _build(DATA_SETS[name], folder, work, track)
    except filelock.Timeout:
        raise RcnnError(f"{folder} is being downloaded by another run") from None
    shutil.rmtree(work, ignore_errors=True)
    return folder


def _is_whole(folder: Path) -> bool:
    """Whether a download has finished here. Anything else in the way is the user's."""
    if (folder / _WHOLE_MARK).exists():
        return True
    check_output(folder, None, "exists, and is not a download of this command; give another --out", is_folder=True)
    return False


def _build(archives: list[Archive], folder: Path, work: Path, track: Track) -> None:
    missing = [archive for archive in archives if not (folder.parent / archive.name).is_file()]
    for index, archive in enumerate(missing):
        try:
            _fetch(archive.url, work / archive.name, track)
        except requests.RequestException as error:
            by_hand = "".join(f"\n  {a.url}\n    as {folder.parent.absolute() / a.name}" for a in missing[index:])
            raise RcnnError(
                f"cannot download {archive.name}: {_cause(error)}. The same command goes on from here. "
                f"Or fetch and save by hand, then run it again:{by_hand}"
            ) from None

    unpacked = work / "unpacked"
    if unpacked.exists():
        shutil.rmtree(unpacked)
    for archive in archives:
        path = (work if archive in missing else folder.parent) / archive.name
        try:
            _verify(path, archive.md5)
            unpack(path, archive.inner, unpacked, track)
        except RcnnError as error:
            if archive not in missing:
                raise RcnnError(f"{error}; remove {path}, or replace it with {archive.url}") from None
            path.unlink()
            raise RcnnError(f"{error}; it was removed, and the same command fetches it again") from None
    (unpacked / _WHOLE_MARK).touch()
    if not _is_whole(folder):
        move_into_empty(unpacked, folder)


def _fetch(url: str, path: Path, track: Track) -> None:
    """Download a file unless it is there. A broken connection is taken up again for as long as that gains ground."""
    partial = path.with_name(f"{path.name}.part")
    while not path.exists():
        partial.touch()
        start = partial.stat().st_size
        try:
            _fetch_rest(url, partial, start, track)
            partial.replace(path)
        except requests.RequestException:
            if partial.stat().st_size <= start:
                raise


def _fetch_rest(url: str, partial: Path, start: int, track: Track) -> None:
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUTS) as response:
        if start and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing was left
        response.raise_for_status()
        chunks = -(-int(response.headers.get("Content-Length", 0)) // _CHUNK)
        # A server that ignores the range sends the whole file.
        with partial.open("ab" if response.status_code == HTTPStatus.PARTIAL_CONTENT else "wb") as file:
            file.writelines(track(response.iter_content(_CHUNK), chunks, f"Downloading {partial.stem} (MB)"))


def _cause(error: requests.RequestException) -> str:
    if error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.exceptions.SSLError):
        return "the secure connection to the server failed"
    return "the server cannot be reached, or the connection broke"


def _verify(path: Path, md5: str | None) -> None:
    if md5:
        with path.open("rb") as file:
            found = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
        if found != md5:
            raise RcnnError(f"{path.name} has the MD5 checksum {found}, not the published {md5}")
