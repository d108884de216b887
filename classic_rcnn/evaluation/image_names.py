"""Which of a data set's images a results file means by a name.

The file and the data set may name an image from different folders, or on different machines. So two paths are compared
from their ends, and the image that shares the longest end is the one that is meant.
"""

import filecmp
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from classic_rcnn.data.dataset import Sample
from classic_rcnn.data.names import fold, image_stem, path_parts
from classic_rcnn.errors import RcnnError


def match_names(written: Iterable[str], samples: Sequence[Sample], preferred: Collection[str] = ()) -> dict[str, str]:
    """The ``Sample.name`` that each written name means. A name that means no image is left out.

    Of images that fit equally well, one that is named in ``preferred`` is taken. Any other tie is refused.
    """
    known = {sample.name for sample in samples}
    names = list(dict.fromkeys(written))
    claimed = {name: (name, 0) for name in names if name in known}  # by which written name, and with how long an end
    by_end = defaultdict(list)
    for sample in samples:
        if sample.name not in claimed:
            for end in _ends(sample.path.as_posix() if sample.path else sample.name):
                by_end[end].append(sample)

    matched = {name: name for name in claimed}
    ends = [(end, name) for name in names if name not in matched for end in _ends(name)]
    for end, name in sorted(ends, key=lambda pair: -len(pair[0])):
        if name in matched:
            continue
        by_end[end] = [s for s in by_end[end] if s.name not in claimed or claimed[s.name][1] == len(end)]
        fitting = [sample for sample in by_end[end] if not _is_another_file(name, sample)]
        fitting = [sample for sample in fitting if _suffix(sample.name) == _suffix(name)] or fitting
        fitting = [sample for sample in fitting if sample.name in preferred] or fitting
        if len(fitting) > 1:
            raise RcnnError(f"its image {name} could be {fitting[0].name} or {fitting[1].name}")
        for sample in fitting:
            if sample.name in claimed:
                raise RcnnError(f"both {claimed[sample.name][0]} and {name} could be the data set's {sample.name}")
            matched[name], claimed[sample.name] = sample.name, (name, len(end))
    return matched


def _ends(path: str) -> list[str]:
    """``a/b.jpg`` gives ``a_b`` and ``b``. Exported labels join an image's folders to its name in the same way."""
    parts = [*map(fold, path_parts(path)[:-1]), image_stem(path)]
    return ["_".join(parts[start:]) for start in range(len(parts))]


def _suffix(name: str) -> str:
    return Path(name).suffix.lower()


def _is_another_file(name: str, sample: Sample) -> bool:
    """Whether both files are on this machine, and differ. Cameras give the same names to different photographs."""
    path = Path(name)
    if sample.path is None or not path.is_absolute() or _suffix(name) != _suffix(sample.name):
        return False
    try:
        return not (path.samefile(sample.path) or filecmp.cmp(path, sample.path, shallow=False))
    except (OSError, ValueError):
        return False
