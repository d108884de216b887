"""One set of labels from a folder that holds several formats."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from classic_rcnn.data.folder import Folder
from classic_rcnn.data.names import image_stem
from classic_rcnn.data.records import Annotations, Record
from classic_rcnn.files import digest_of


def merge(readings: dict[str, Annotations], folder: Folder) -> tuple[str, Annotations]:
    """The names of the formats that were used, and their labels. Each image keeps those of one format.

    Formats that label different images join. Where they label the same ones, the format that defines splits
    prevails, else the one that labels most.
    """
    kept: dict[str, list[Record]] = {}
    merged = Annotations()
    for name in sorted(readings, key=lambda name: _merit(readings[name]), reverse=True):
        own = [record for record in readings[name].records if not record.implied]
        for better, others in kept.items():
            if len(rest := _beyond(own, others)) < len(own):
                own = rest if any(record.path for record in rest) else []
                more_splits = _merit(readings[better])[0] > _merit(readings[name])[0]
                merged.notes.append(
                    f"Found {better} and {name} labels for the same images; read {better}, which "
                    f"{'defines splits' if more_splits else 'labels no fewer images'}. --format picks another."
                )
        if own or not kept:
            kept[name] = own
    used = [name for name in readings if name in kept]
    for name in used:
        others = [record for other in used if other != name for record in kept[other]]
        merged.absorb(readings[name], kept[name] + _backgrounds(readings[name], kept[name], others, folder))
    return "+".join(used), merged


def _merit(found: Annotations) -> tuple[int, int]:
    records = [record for record in found.records if not record.implied]
    return min(len({split for record in records for split in record.splits}), 2), len(records)


def _beyond(records: list[Record], better: list[Record]) -> list[Record]:
    """The records that add to a better format's. A folder that both label and that it divides stays as it has it."""

    # A data set that comes in two formats often has a copy of the images for each. Only namesakes are compared.
    mine, theirs = ({record.path for record in some if record.path} for some in (records, better))
    twice = {path.name for path in mine - theirs} & {path.name for path in theirs - mine}

    def image(record: Record) -> Path | str:
        if record.path and record.path.name in twice:
            with suppress(OSError):  # an image that cannot be read is named later
                return digest_of(record.path)
        return record.path or image_stem(record.image)

    taken = set(map(image, better))
    divided = {record.path.parent for record in better if record.path and record.splits and record.path in mine}
    return [r for r in records if image(r) not in taken and not (r.path and r.path.parent in divided)]


def _backgrounds(found: Annotations, own: list[Record], others: list[Record], folder: Folder) -> list[Record]:
    """The images that count as background for lack of a label file, as in YOLO, and that nothing speaks against.

    One is not background if it lies among another format's images, or if a copy of it has labels, as it has
    once its exported labels were corrected and added.
    """
    implied = {record.path: record for record in found.records if record.implied and record.path}
    if not implied:
        return []
    foreign = {r.path.parts[:-1] for r in others if r.path} - {r.path.parts[:-1] for r in own if r.path}
    by_stem = defaultdict(list)
    for path in implied:
        by_stem[image_stem(path.name)].append(path)
    for labelled in [record.path for record in (*own, *others) if record.path]:
        implied.pop(labelled, None)
        words = image_stem(labelled.name).split("_")  # an export puts the folders before the name
        for path in [path for start in range(len(words)) for path in by_stem.get("_".join(words[start:]), ())]:
            if path in implied and _is_copy(labelled, path):
                del implied[path]
    backgrounds = [record for path, record in implied.items() if path.parts[:-1] not in foreign]
    for record in backgrounds:
        found.fault("images with no label file, read as background", folder.name_of(record.path or record.source))
    return backgrounds


def _is_copy(a: Path, b: Path) -> bool:
    try:
        return a.stat().st_size == b.stat().st_size and digest_of(a) == digest_of(b)
    except OSError:  # an image that cannot be read is named later
        return False
