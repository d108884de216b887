import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data

from classic_rcnn import RcnnError, load_dataset, selective_search
from classic_rcnn.boxes import area, iou, sizes
from classic_rcnn.evaluation.recall import proposal_quality
from classic_rcnn.proposals.modes import COLOUR_SPACES, MODES
from classic_rcnn.proposals.search import ENGINES, shrink

each_engine = pytest.mark.parametrize("engine", ENGINES)


@pytest.fixture(scope="module")
def photo():
    return cv2.resize(data.coffee(), (180, 120), interpolation=cv2.INTER_AREA)


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def as_set(boxes):
    return set(map(tuple, boxes.tolist()))


def assert_valid(boxes, image, min_size):
    assert boxes.dtype == np.float32 and boxes.shape[1:] == (4,)
    assert (boxes >= 0).all() and (boxes[:, 2:] <= image.shape[1::-1]).all()
    assert (sizes(boxes) >= min_size).all()
    assert len(as_set(boxes)) == len(boxes)


@each_engine
def test_each_mode_adds_to_the_last(engine, photo):
    image = photo[20:100, 40:140]
    single, fast, quality = (selective_search(image, engine=engine, mode=mode) for mode in MODES)
    assert_valid(quality, image, 20)
    assert (0, 0, 100, 80) in as_set(single)
    assert as_set(single) < as_set(fast) < as_set(quality)


@each_engine
def test_a_plain_object_is_found(engine):
    image = np.full((100, 140, 3), 40, np.uint8)
    image[20:70, 60:120] = (200, 180, 30)
    assert iou(np.array([[60, 20, 120, 70]]), selective_search(image, engine=engine)).max() > 0.9


def test_fast_mode_is_the_papers_not_opencvs_preset(photo):
    fast = MODES["fast"]
    assert (fast.colour_spaces, fast.ks, len(fast.measures)) == (("HSV", "Lab"), (50, 100), 2)
    preset = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    preset.setBaseImage(cv2.cvtColor(photo, cv2.COLOR_RGB2BGR))
    preset.switchToSelectiveSearchFast()
    assert len(selective_search(photo, engine="opencv", min_size=0)) > 1.3 * len(preset.process())


@each_engine
def test_a_limit_keeps_the_tops_of_the_hierarchies(engine):
    areas = area(selective_search(data.coffee(), engine=engine, size=300))
    assert np.median(areas[:50]) > 2 * np.median(areas)


@each_engine
def test_the_seed_fixes_the_order_and_never_the_set(engine, photo):
    first, again, other = (selective_search(photo, engine=engine, seed=seed) for seed in (3, 3, 4))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert as_set(first) == as_set(other)


@each_engine
def test_a_smaller_limit_gives_a_prefix(engine, photo):
    everything = selective_search(photo, engine=engine)
    for limit in (1, 40, 10**6):
        np.testing.assert_array_equal(selective_search(photo, engine=engine, limit=limit), everything[:limit])


@each_engine
def test_threads_do_not_disturb_each_other(engine, photo):
    images = [photo[:80, start : start + 100] for start in (0, 40, 80)] * 2
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda image: selective_search(image, engine=engine), images))
    for image, boxes in zip(images, together, strict=True):
        np.testing.assert_array_equal(boxes, selective_search(image, engine=engine))


def test_a_path_an_array_and_a_pil_image_agree(photo, tmp_path):
    Image.fromarray(photo).save(tmp_path / "photo.png")
    for source in (tmp_path / "photo.png", Image.fromarray(photo), np.asfortranarray(photo)):
        np.testing.assert_array_equal(selective_search(source), selective_search(photo))


def test_a_large_image_is_searched_small_and_its_boxes_scaled_back(photo):
    square = photo[:, :120]
    large = square.repeat(3, axis=0).repeat(3, axis=1)
    np.testing.assert_array_equal(selective_search(large, size=120), 3 * selective_search(square))


@pytest.mark.parametrize(
    ("shape", "searched"),
    [((500, 500), (500, 500)), ((20, 2000), (20, 2000)), ((500, 2000), (250, 1000)), ((1, 80_000), (1, 4000))],
)
def test_shrinking_goes_by_the_pixel_count(shape, searched):
    assert shrink(np.zeros((*shape, 3), np.uint8), 500).shape[:2] == searched


@each_engine
@pytest.mark.parametrize("shape", [(1, 1), (8, 8), (1, 300), (300, 1), (2, 2), (20, 600), (90, 90)])
def test_noise_of_any_shape(engine, shape):
    image = noise(*shape)
    boxes = selective_search(image, engine=engine, min_size=1)
    assert_valid(boxes, image, 1)
    assert len(boxes) > 0
    if min(shape) < 20:
        assert selective_search(image, engine=engine).shape == (0, 4)


@each_engine
@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_flat_image_is_one_region(engine, level):
    boxes = selective_search(np.full((40, 60, 3), level, np.uint8), engine=engine)
    assert boxes.tolist() == [[0, 0, 60, 40]]


def test_rgi_is_normalised_and_copes_with_black():
    converted = COLOUR_SPACES["rgI"](np.array([[[10, 20, 20], [100, 200, 200], [0, 0, 0]]], np.uint8))
    assert converted[0, :, :2].tolist() == [[51, 102], [51, 102], [0, 0]]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("engine", "matlab"),
        ("mode", "quick"),
        ("mode", ["fast"]),
        ("limit", 0),
        ("limit", 2.5),
        ("limit", True),
        ("min_size", -1),
        ("size", 0),
        ("seed", -1),
        ("seed", None),
    ],
)
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(RcnnError, match=f" {name} must be"):
        selective_search(noise(8, 8), **{name: value})


def test_plain_opencv_is_explained_and_the_native_engine_still_works(monkeypatch, photo):
    monkeypatch.delattr(cv2, "ximgproc")
    with pytest.raises(RcnnError, match=r"pip install .*opencv-contrib-python-headless"):
        selective_search(photo, engine="opencv")
    assert len(selective_search(photo)) > 0


def test_importing_loads_no_engine():
    code = "import sys, classic_rcnn.proposals.search; print({'numba', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_native_quality_on_voc(shared):
    dataset = load_dataset(shared / "data" / "voc07-mini", split="train").subset(range(30))
    quality = proposal_quality(dataset, [selective_search(sample.image()) for sample in dataset])
    assert 1500 < quality["boxes_per_image"] < 2800
    assert quality["recall"] > 0.94 and quality["mabo"] > 0.78 and quality["recall_at"]["300"] > 0.83
