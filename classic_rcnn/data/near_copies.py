"""Finding near-copies: one picture re-encoded, resized, brightened, mirrored or turned, or frames of one video.

A perceptual hash proposes pairs of images, and the correlation of their thumbnails decides. No step compares every
image with every other.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import cv2
import numpy as np
from PIL import Image
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from classic_rcnn.data.dataset import Sample
from classic_rcnn.data.images import load_image
from classic_rcnn.threads import stream

#: Correlations. Distinct photographs stay under 0.8, and frames a fiftieth of their width apart reach about 0.9.
_NEAR, _SAME = 0.83, 0.95
_ONE_SCENE = 0.9  # the share of the labelled images in one group, past which too few others are left to evaluate on
_HASHED_SIDE, _PATTERN_SIDE = 32, 16
_MAX_DIFFERENT_BITS = 18  # of a hash's 64
_SORTS, _NEIGHBOURS = 12, 12
_PAIRS_AT_ONCE = 10_000  # which bounds memory
#: Roboflow names each augmented copy of ``cat.jpg`` as ``cat_jpg.rf.HASH.jpg``, however it was cropped or rotated.
_ROBOFLOW_NAME = re.compile(r"([^/]+)\.rf\.[0-9a-fA-F]+\.\w+$")

_signatures: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # by the image's digest, so that none is decoded twice


def near_copy_groups(samples: Sequence[Sample]) -> np.ndarray:
    """A number for each sample. Near-copies have the same one, and so do all the images in a chain of near-copies."""
    groups = _groups_by_look(samples, _NEAR)
    first_with_name: dict[str, int] = {}
    originals = [
        first_with_name.setdefault(name[1], index) if (name := _ROBOFLOW_NAME.search(sample.name)) else index
        for index, sample in enumerate(samples)
    ]
    return _joined(groups, np.arange(len(samples)), np.array(originals, int))


def separable_groups(samples: Sequence[Sample]) -> tuple[np.ndarray, bool]:
    """Groups that can be dealt out to sides or folds, and whether the images show a single scene.

    From a fixed camera or a single video, nearly all the images are one group of near-copies, which cannot be dealt
    out. Then a group holds only the copies of one picture; or, if that is still nearly all, only identical files.
    """
    labelled = list({sample.digest: index for index, sample in enumerate(samples) if sample.has_objects}.values())

    def is_separable(groups: np.ndarray) -> bool:
        return len(labelled) < 2 or np.bincount(groups[labelled]).max() <= _ONE_SCENE * len(labelled)

    if is_separable(groups := near_copy_groups(samples)):
        return groups, False
    if is_separable(groups := _groups_by_look(samples, _SAME)):
        return groups, True
    return np.unique([sample.digest for sample in samples], return_inverse=True)[1], True


def _groups_by_look(samples: Sequence[Sample], min_correlation: float) -> np.ndarray:
    if not samples:
        return np.zeros(0, int)
    new = {sample.digest: sample for sample in samples if sample.digest not in _signatures}
    _signatures.update(zip(new, stream(_signature, new.values(), workers=4), strict=True))
    # The digests are sorted, so the order of the samples cannot matter.
    digests, image_of_sample = np.unique([sample.digest for sample in samples], return_inverse=True)
    hashes, patterns = map(np.stack, zip(*(_signatures[digest] for digest in digests), strict=True))
    # Each row lists a pattern's cells in the order in which one of the orientations shows them.
    cells = np.reshape(_orientations(np.arange(_PATTERN_SIDE**2).reshape(_PATTERN_SIDE, -1)), (8, -1))

    groups = np.arange(len(digests))
    for pairs in _similar_hashes(hashes.ravel()):
        images, orientations = np.divmod(pairs, 8)
        apart = groups[images[0]] != groups[images[1]]
        images, orientations = images[:, apart], orientations[:, apart]
        first, second = patterns[images[..., None], cells[orientations]]
        groups = _joined(groups, *images[:, (first * second).sum(axis=1) >= min_correlation])
    return groups[image_of_sample]


def _signature(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The perceptual hashes of an image's eight orientations, and its pattern of light and dark as a unit vector."""
    grey = _thumbnail(sample)
    hashes = [cv2.img_hash.pHash(np.ascontiguousarray(turned)) for turned in _orientations(grey)]
    # Without the blurred image, a bright sky over dark ground no longer makes two photographs alike. The square root
    # keeps one strong edge from outweighing the rest.
    detail = grey - cv2.GaussianBlur(grey.astype(np.float32), (0, 0), _HASHED_SIDE / 8)
    detail = cv2.resize(detail, (_PATTERN_SIDE, _PATTERN_SIDE), interpolation=cv2.INTER_AREA).ravel().round(1)
    pattern = np.sign(detail) * np.sqrt(np.abs(detail))
    pattern -= pattern.mean()
    return np.concatenate(hashes).view(np.uint64).ravel(), pattern / (np.linalg.norm(pattern) or 1)


def _thumbnail(sample: Sample) -> np.ndarray:
    """An unreadable image is blank here, and so like no other. Training names all such images before it starts."""
    size = (_HASHED_SIDE, _HASHED_SIDE)
    with suppress(OSError, ValueError, Image.DecompressionBombError):
        if sample.path and sample.path.suffix.lower() in (".jpg", ".jpeg"):
            with Image.open(sample.path) as image:
                image.draft(None, (2 * _HASHED_SIDE, 2 * _HASHED_SIDE))  # a JPEG decodes much faster at a reduced size
                pixels = load_image(image)
        else:
            pixels = sample.image()
        return cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
    return np.zeros(size, np.uint8)


def _orientations(square: np.ndarray) -> list[np.ndarray]:
    """The four quarter turns of a square, and of its mirror image."""
    return [np.rot90(side, turns) for side in (square, square.T) for turns in range(4)]


def _similar_hashes(hashes: np.ndarray) -> Iterator[np.ndarray]:
    """Batches ``(2, N)`` of the positions of hashes that differ in few bits.

    Sorting brings together hashes whose first bits agree. So the hashes are sorted several times, each time with
    their bits in another order, and each is compared with its next few neighbours (Charikar, 2002).
    """
    bits, rng = np.unpackbits(hashes.view(np.uint8)).reshape(-1, 64), np.random.default_rng(0)
    for _ in range(_SORTS):
        order = np.argsort(np.packbits(bits[:, rng.permutation(64)].ravel()).view(">u8"), kind="stable")
        for step in range(1, _NEIGHBOURS + 1):
            pairs = np.stack([order[:-step], order[step:]])
            pairs = pairs[:, np.bitwise_count(hashes[pairs[0]] ^ hashes[pairs[1]]) <= _MAX_DIFFERENT_BITS]
            yield from np.array_split(pairs, pairs.shape[1] // _PAIRS_AT_ONCE + 1, axis=1)


def _joined(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The groups, after that of each member in ``first`` is joined to that of its partner in ``second``."""
    if len(first) == 0:
        return groups
    links = sparse.coo_array((np.ones(len(first)), (groups[first], groups[second])), (len(groups), len(groups)))
    return connected_components(links, directed=False)[1][groups]
