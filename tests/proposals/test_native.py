"""Each step of the native engine against an oracle or the plain formula."""

import numpy as np
import pytest
from skimage import data
from skimage.segmentation import felzenszwalb
from sklearn.metrics import adjusted_rand_score

from classic_rcnn.boxes import iou
from classic_rcnn.proposals.diversity import NEAR_DUPLICATE_IOU, defer_near_duplicates
from classic_rcnn.proposals.grouping import group
from classic_rcnn.proposals.modes import MODES
from classic_rcnn.proposals.native import hierarchies
from classic_rcnn.proposals.ranking import rank
from classic_rcnn.proposals.regions import describe, pixel_bins
from classic_rcnn.proposals.segmentation import pixel_graph, segment


def planar(image):
    return np.ascontiguousarray(image.transpose(2, 0, 1))


def agreement(image, k, min_size):
    labels, count = segment(pixel_graph(planar(image), 0.8), k, min_size)
    oracle = felzenszwalb(image, scale=k, sigma=0.8, min_size=min_size)
    assert np.bincount(labels.ravel()).min() >= min_size
    return adjusted_rand_score(oracle.ravel(), labels.ravel()), count, oracle.max() + 1


@pytest.fixture(scope="module")
def segmented():
    channels = planar(data.astronaut()[60:140, 160:270])
    labels, count = segment(pixel_graph(channels, 0.8), 50, 50)
    return channels, labels, describe(labels, count, pixel_bins(channels))


@pytest.mark.parametrize("seed", range(5))
def test_segmentation_equals_scikit_images_where_weights_are_far_apart(seed):
    image = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8)
    score, count, _ = agreement(image, k=40, min_size=3)
    assert score == 1 and count > 3


@pytest.mark.parametrize("k", MODES["fast"].ks)
def test_segmentation_of_a_photograph_is_close_to_scikit_images(k):
    """Rounding the weights reorders edges that nearly tie, so a few borders differ."""
    score, count, expected = agreement(data.chelsea()[:200, 100:350], k, min_size=k)
    assert score > 0.9
    assert count == pytest.approx(expected, rel=0.1)


def test_sizes_boxes_and_colour_histograms(segmented):
    channels, labels, regions = segmented
    for label, box in enumerate(regions.boxes):
        ys, xs = np.nonzero(labels == label)
        assert regions.sizes[label] == len(xs)
        assert box.tolist() == [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
        counts = np.concatenate([np.histogram(channel[ys, xs], 25, (0, 256))[0] for channel in channels])
        np.testing.assert_allclose(regions.colour[label], counts / counts.sum(), rtol=1e-6)
    np.testing.assert_allclose(regions.texture.sum(axis=1), 1, rtol=1e-5)


def test_neighbours_are_the_segments_that_share_a_side(segmented):
    _, labels, regions = segmented
    sides = [(labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])]
    pairs = {(min(a, b), max(a, b)) for x, y in sides for a, b in zip(x.flat, y.flat, strict=True) if a != b}
    assert list(map(tuple, regions.neighbours)) == sorted(pairs)


@pytest.mark.parametrize(("step", "along", "against"), [(1, 0, 1), (-1, 1, 0)])
def test_texture_of_a_ramp(step, along, against):
    """A slope of 25 along x: bin 2 that way, bin 1 on the diagonals, and bin 0 across and against it."""
    channels = np.broadcast_to(np.arange(0, 275, 25, np.uint8)[::step], (3, 5, 11)).copy()
    labels = np.zeros((5, 11), np.uint32)
    labels[:, 3:8] = 1
    texture = describe(labels, 2, pixel_bins(channels)).texture[1].reshape(3, 8, 10)
    np.testing.assert_allclose(texture.max(axis=2), 1 / 24, rtol=1e-6)
    bins = texture[0].argmax(axis=1)
    assert (bins[along], bins[against]) == (2, 0)
    assert sorted(bins) == [0, 0, 0, 0, 0, 1, 1, 2]


@pytest.mark.parametrize("measures", MODES["quality"].measures)
def test_each_merge_is_of_the_most_similar_neighbours(segmented, measures):
    _, labels, regions = segmented
    nodes = list(zip(regions.sizes, regions.boxes, regions.colour, regions.texture, strict=True))
    pairs = set(map(frozenset, regions.neighbours.tolist()))

    def union(pair):
        (m, a, *first), (n, b, *second) = (nodes[i] for i in pair)
        box = np.r_[np.minimum(a, b)[:2], np.maximum(a, b)[2:]]
        return m + n, box, *((m * x + n * y) / (m + n) for x, y in zip(first, second, strict=True))

    def similarity(pair):
        (*_, colour_a, texture_a), (*_, colour_b, texture_b) = (nodes[i] for i in pair)
        size, box, *_ = union(pair)
        terms = (
            np.minimum(colour_a, colour_b).sum(),
            np.minimum(texture_a, texture_b).sum(),
            1 - size / labels.size,
            1 - (np.prod(box[2:] - box[:2]) - size) / labels.size,
        )
        return np.dot(terms, measures)

    scores = {pair: similarity(pair) for pair in pairs}
    for box in group(regions, measures):
        top = max(scores.values())
        best = [pair for pair in scores if scores[pair] > top - 1e-5 and (union(pair)[1] == box).all()]
        assert best
        merged = best[0]
        nodes.append(union(merged))
        touched = [pair for pair in scores if pair & merged]
        scores = {pair: score for pair, score in scores.items() if not pair & merged}
        for neighbour in set().union(*touched) - merged:
            pair = frozenset({neighbour, len(nodes) - 1})
            scores[pair] = similarity(pair)
    assert not scores


def test_positions_count_down_to_the_whole_image():
    boxes, positions = hierarchies(data.astronaut()[60:140, 160:270], MODES["single"])
    count = positions[0]
    assert positions.tolist() == [count] * count + list(range(count - 1, 0, -1))
    assert boxes[-1].tolist() == [0, 0, 110, 80]


def test_ranking_drops_small_boxes_and_keeps_a_duplicates_best_place():
    a, b, small = [0, 0, 20, 20], [0, 0, 30, 30], [0, 0, 19, 99]
    ranked = rank(np.array([a, b, small, a]), np.array([1e18, 1e9, 1, 1]), 20, np.random.default_rng(0))
    assert ranked.tolist() == [a, b]


def test_near_duplicates_move_back_and_none_is_lost():
    boxes = np.array([[0, 0, 100, 100], [0, 0, 100, 90], [0, 0, 100, 70], [1, 0, 100, 70], [50, 50, 90, 90]])
    reordered = defer_near_duplicates(boxes)
    np.testing.assert_array_equal(reordered, boxes[[0, 2, 4, 1, 3]])
    assert np.triu(iou(reordered[:3], reordered[:3]), 1).max() <= NEAR_DUPLICATE_IOU
