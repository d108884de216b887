"""Which image a label means.

Paths in label files go stale, so any image with the right stem is a candidate, and the nearest one wins. When
the true image was deleted, the nearest is a namesake in another folder; the label's neighbours give that away.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import NamedTuple

from classic_rcnn.data import names
from classic_rcnn.data.folder import IMAGE_FOLDER, Folder
from classic_rcnn.data.images import is_image
from classic_rcnn.data.names import bare_stem, path_parts
from classic_rcnn.data.records import Annotations, Record
from classic_rcnn.errors import RcnnError

Folders = tuple[str, ...]  #: the names in a folder's path

_LABELS = re.compile(r"label|annot|mask|result", re.IGNORECASE)  # a folder so named holds masks or drawings
_NO_COINCIDENCE = 10  # labels whose names all turn up in one folder


class _Origin(NamedTuple):
    """Where some labels lie, and what they say of their images' folder."""

    folders: Folders
    written: Folders  #: the folders before the image's name
    hint: Folders  #: the same, but less sure: from a file that is named after its image, or from a name like day1.csv
    split: str | None  #: the one in the name of the label file


class _Fit(NamedTuple):
    """How well a folder of images suits an origin. The first field counts most."""

    written: int  #: how many of the written folders agree
    near: int  #: how many folders it shares with the label file
    mirrored: int  #: as images/a/ mirrors labels/a/
    own: bool  #: it is not inside a data set that lies beside the label file's
    beside: bool  #: it is just where the label file says
    hinted: int


def pair(found: Annotations, folder: Folder) -> None:
    """Set the ``path`` of each record that has an image."""
    if found.paired:
        return
    for record, paths in fitting_images(found.records, folder, found.notes).items():
        if len(paths) > 1:
            raise RcnnError(
                f"{record.source}: {record.image!r} could be {paths[0]} or {paths[1]}; "
                "name the right folder with --images, or remove one of them"
            )
        record.path = paths[0]
    found.paired = True


def fitting_images(records: Sequence[Record], folder: Folder, notes: list[str]) -> dict[Record, list[Path]]:
    """For each record that lacks a path, the images that fit it best, unless they fit other labels better."""
    if all(record.path for record in records):
        return {}
    links = _Links(folder)
    best: dict[tuple[Path, bool], tuple[int, ...]] = {}
    for record in records:
        origin, paths, rank = links.locate(record)
        for path in paths:
            links.members[origin, path.parts[:-1]].append((record, path, rank))
            # A file that lists every image does not compete with the files of the splits.
            key = path, bool(record.splits)
            best[key] = max(best.get(key, ()), rank)
    fitting = defaultdict(list)
    for (origin, place), members in links.members.items():
        won = [(r, path) for r, path, rank in members if not r.path and rank == best[path, bool(r.splits)]]
        if won and links.is_doubtful(origin, place):
            # Many names that turn up together, where the others do not, belong to images that were moved.
            moved = len(won) >= _NO_COINCIDENCE and links.shared_names(origin, place) <= 1.05 * len(won)
            record, path = won[0]
            notes.append(
                f"{folder.name_of(record.source)} was {'' if moved else 'not '}taken to label {folder.name_of(path)}"
                + (f" and {len(won) - 1:,} more in that folder" if len(won) > 1 else "")
                + (", though" if moved else ", since")
                + " the other labels and images are arranged differently."
            )
            won = won if moved else []
        for record, path in won:
            fitting[record].append(path)
    return {record: _likeliest(paths, record) for record, paths in fitting.items()}


class _Links:
    """The labels that lead from each origin to each folder of images."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.members: dict[tuple[_Origin, Folders], list[tuple[Record, Path, tuple[int, ...]]]] = defaultdict(list)
        self.fit = lru_cache(maxsize=1024)(partial(_fit, folder))  # most images share their folders

    def locate(self, record: Record) -> tuple[_Origin, list[Path], tuple[int, ...]]:
        """A record's origin, its best candidates, and their rank, which is greater for a better fit."""
        source = record.source.parts
        split = _split_in_name(source[-1]) if record.splits else None
        stem = source[-1].rpartition(".")[0].removeprefix("instances_")
        hint = record.hint or (() if split or record.image.startswith(stem) or _LABELS.match(stem) else (stem,))
        for attempt, spelling in enumerate(_spellings(record)):
            *written, name = path_parts(spelling) or [""]
            origin = _Origin(source[:-1], tuple(written), hint, split if split in record.splits else None)
            ranks = {}
            for path in [record.path] if record.path else self._candidates(spelling, name, origin):
                fit, own_name = self.fit(origin, path.parts[:-1]), path.name
                ranks[path] = (-attempt, *fit[:4], own_name == name, own_name.rpartition(".")[0] == name, *fit[4:])
            if len(ranks) == 1:  # the usual case, which needs no comparing
                return origin, [path], ranks[path]
            if ranks:
                best = max(ranks.values())
                return origin, [path for path, rank in ranks.items() if rank == best], best
        return origin, [], ()

    def is_doubtful(self, origin: _Origin, place: Folders) -> bool:
        """Whether the rest of the data suggests that these labels were made for another folder's images."""
        fit = self.fit(origin, place)
        siblings = [other for own, other in self._by_origin[origin.folders, origin.written]]
        if any(self.fit(origin, other)[:5] > fit[:5] for other in siblings):
            return True  # The labels beside them have their images in a folder that fits better.
        if self._best_claims[_peers(origin, place)] > fit[:3]:
            return True  # The folder has labels of its own.
        if not fit.written and not self.folder.image_root and fit.near < len(place):
            own, others = {*origin.folders[fit.near :], *origin.written}, set(place[fit.near :])
            if _unnumbered(own - others) & _unnumbered(others - own):
                return True  # They belong to day1, and this is day2.
            has_home = any(IMAGE_FOLDER.fullmatch(other[-1]) for other in siblings) or (
                fit.near < len(origin.folders)
                and origin.folders in self.folder.image_folders.get(origin.folders[-1], ())
            )
            if has_home and not any(IMAGE_FOLDER.search(name) or names.split_in([name]) for name in place[fit.near :]):
                return True  # Their images are in images/ or beside them, and this is some other folder.
        if (said := origin.written or origin.hint) and said[-1] not in place:
            # They name another folder, and that exists, or the other paths in their files are sound.
            named = self.folder.image_folders.get(said[-1], ())
            is_live = bool(origin.written) and origin.folders in self._with_sound_paths
            if is_live or any(self.fit(origin, other) > fit for other in named):
                return True
        if origin.split and not origin.written and self._split_of(place) not in (None, origin.split):
            return any(self._split_of(other) == origin.split for other in siblings)
        return False

    def shared_names(self, origin: _Origin, place: Folders) -> int:
        """How many of the labels that lie together with these have a namesake in the folder."""
        links = [link for link in self._by_origin[origin.folders, origin.written] if link[0].split == origin.split]
        stems = {bare_stem(path.name) for link in links for _, path, _ in self.members[link]}
        return len(stems & self.folder.image_folders.get(place[-1], {}).get(place, set()))

    @cached_property
    def _by_origin(self) -> dict[tuple[Folders, Folders], list[tuple[_Origin, Folders]]]:
        links = defaultdict(list)
        for origin, place in self.members:
            links[origin.folders, origin.written].append((origin, place))
        return links

    @cached_property
    def _best_claims(self) -> dict[object, tuple[int, ...]]:
        best: dict[object, tuple[int, ...]] = {}
        for link in self.members:
            best[_peers(*link)] = max(best.get(_peers(*link), ()), self.fit(*link)[:3])
        return best

    @cached_property
    def _with_sound_paths(self) -> set[Folders]:
        return {origin.folders for origin, place in self.members if self.fit(origin, place).written}

    def _split_of(self, place: Folders) -> str | None:
        return names.split_in(place[_agreeing(place, self.folder.root.parts) :])

    def _candidates(self, spelling: str, name: str, origin: _Origin) -> list[Path]:
        paths = self.folder.images_named(name, near=(origin.written, origin.folders))
        if not paths or (spelling.startswith("..") and not self.folder.image_root):
            # The label file may lead to an image outside the folders that were listed.
            direct = os.path.normpath(os.path.join(*origin.folders, spelling.replace("\\", "/")))  # noqa: PTH118
            if os.path.isfile(direct) and is_image(Path(direct)):  # noqa: PTH113
                return [Path(direct)]
        return paths or self.folder.uploaded_as(name)


def _fit(folder: Folder, origin: _Origin, place: Folders) -> _Fit:
    near = _agreeing(place, origin.folders)
    return _Fit(
        _agreeing(place[::-1], origin.written[::-1]),
        near,
        len(set(place[near:]) & set(origin.folders[near:])),
        place[: near + 1] not in folder.label_folders or near == len(place),
        place == origin.folders + origin.written,
        _agreeing(place[::-1], origin.hint[::-1]),
    )


def _spellings(record: Record) -> Iterator[str]:
    """The names to look for, best first: as written, without a URL's escapes, and as it was before an upload."""
    for written in filter(None, (record.image, record.fallback)):
        if "?d=" in written or "://" in written:  # as it stands, a URL would find the file's name but not its folders
            yield names.earlier_names(written)[0]
        yield written
        yield from names.earlier_names(written)
    yield ""


def _peers(origin: _Origin, place: Folders) -> object:
    """Labels compete for a folder only with those that are arranged alike, as day1/ and day2/ are."""
    return place, len(origin.folders), len(origin.written)


@lru_cache(maxsize=16)
def _split_in_name(name: str) -> str | None:
    return names.split_in([name])


def _unnumbered(folders: set[str]) -> set[str]:
    return {re.sub(r"\d+", "0", name) for name in folders}


def _agreeing(a: Sequence[str], b: Sequence[str]) -> int:
    """How many names two paths share from their start."""
    return sum(takewhile(bool, map(eq, a, b)))


def _likeliest(paths: list[Path], record: Record) -> list[Path]:
    """Among equally good fits, prefer the record's own split, then a folder of images to one of masks."""
    if len(paths) > 1:
        paths = [path for path in paths if names.split_in(path.parts[:-1]) in record.splits] or paths
        paths = [path for path in paths if IMAGE_FOLDER.fullmatch(path.parent.name)] or paths
    return paths
