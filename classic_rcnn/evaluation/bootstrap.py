"""Error bars for a difference in mAP: the paired bootstrap over images."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from classic_rcnn.data.dataset import Dataset
from classic_rcnn.evaluation.voc import Curve, Matches, eleven_point_ap

RESAMPLES = 1000
CONFIDENCE = 0.95
_AT_ONCE = 100  # resamples, which bounds memory


def resampled_maps(
    data: Dataset, matches: Mapping[str, Matches], resamples: int = RESAMPLES, groups: np.ndarray | None = None
) -> np.ndarray:
    """VOC07 mAP on each of so many draws of the images, with replacement.

    Images with the same number in ``groups`` are drawn together, since near-copies are no new evidence. The draws
    depend on the groups alone, so two detectors' figures pair up and can be subtracted.
    """
    numbers, group_of = np.unique(np.arange(len(data)) if groups is None else groups, return_inverse=True)
    rng, even = np.random.default_rng(0), np.full(len(numbers), 1 / len(numbers))
    counts = [min(_AT_ONCE, resamples - start) for start in range(0, resamples, _AT_ONCE)]
    draws = (rng.multinomial(len(numbers), even, count)[:, group_of] for count in counts)
    return np.concatenate([weighted_maps(data, matches, times) for times in draws])


def weighted_maps(data: Dataset, matches: Mapping[str, Matches], times: np.ndarray) -> np.ndarray:
    """VOC07 mAP for each row of ``times``, which says how often each image counts; NaN where no object does."""
    objects = times @ np.array([np.bincount(s.labels[~s.difficult], minlength=len(data.classes)) for s in data])
    totals = np.zeros(len(times))
    for label, name in enumerate(data.classes):
        ranked = matches[name]
        # Precision peaks only at true detections, so count the images' detections up to each of those.
        before, found = np.cumsum(ranked.true) - ranked.true, int(ranked.true.sum())
        counted = sparse.csr_array((np.ones(len(before)), (ranked.images, before)), (len(data), found + 1))
        seen = np.cumsum(times @ counted, axis=1)[:, :found]
        hits = np.cumsum(times[:, ranked.images[ranked.true]], axis=1)
        for row in np.flatnonzero(objects[:, label]):
            curve = Curve(hits[row] / objects[row, label], hits[row] / np.maximum(seen[row], 1), ranked.scores[:0])
            totals[row] += eleven_point_ap(curve)
    present = np.count_nonzero(objects, axis=1)
    return np.divide(totals, present, out=np.full(len(times), np.nan), where=present > 0)


def interval(maps: np.ndarray, baseline: np.ndarray) -> tuple[float, float]:
    """Where the middle 95% of the paired differences lie."""
    differences = (maps - baseline)[~np.isnan(baseline)]
    if len(differences) == 0:
        return 0.0, 0.0
    low, high = np.quantile(differences, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)
