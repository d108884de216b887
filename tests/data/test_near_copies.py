from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from classic_rcnn import Dataset
from classic_rcnn.data.near_copies import near_copy_groups, separable_groups


def samples_of(images):
    return Dataset.from_arrays(images, [[[1, 1, 9, 9]]] * len(images), [["thing"]] * len(images)).samples


def scenery(seed, size=(160, 120)):
    cells = np.random.default_rng(seed).integers(30, 200, (size[1] // 12, size[0] // 12, 3), np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def partition(samples, groups):
    return {frozenset(s.digest for s, own in zip(samples, groups, strict=True) if own == group) for group in groups}


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image,
        lambda image: ImageEnhance.Brightness(image).enhance(0.6),
        lambda image: ImageEnhance.Brightness(image).enhance(1.4),
        lambda image: image.resize((416, 416)),
        lambda image: image.crop((3, 2, 157, 118)),
        lambda image: image.transpose(Image.Transpose.ROTATE_90),
        ImageOps.mirror,
        ImageOps.flip,
        ImageOps.grayscale,
    ],
)
def test_a_changed_jpeg_joins_its_original_in_memory(change, tmp_path):
    originals = [scenery(seed) for seed in range(6)]
    for number, image in enumerate(originals):
        change(image).save(tmp_path / f"{number}.jpg", quality=40)
    groups = near_copy_groups(samples_of([*originals, *sorted(tmp_path.iterdir())])).tolist()
    assert groups[:6] == groups[6:] and len(set(groups)) == 6


def test_the_frames_of_each_video_form_a_chain_in_any_order():
    views = [scenery(seed, (400, 120)) for seed in range(3)]
    samples = samples_of([view.crop((left, 0, left + 160, 120)) for view in views for left in range(0, 200, 2)])
    expected = partition(samples, np.repeat(range(3), 100))
    assert partition(samples, near_copy_groups(samples)) == expected
    shuffled = [samples[index] for index in np.random.default_rng(0).permutation(300)]
    assert partition(shuffled, near_copy_groups(shuffled)) == expected


def test_distinct_images_stay_apart(make_blobs):
    flat = samples_of([np.full((20, 20, 3), grey, np.uint8) for grey in (0, 90, 255)])
    assert len(set(near_copy_groups([*make_blobs(200), *flat]))) == 203
    assert near_copy_groups([]).tolist() == []


def test_roboflows_names_join_copies_that_look_different():
    names = ["train/a_jpg.rf.0a1b.jpg", "valid/a_jpg.rf.77ff.jpg", "train/b_jpg.rf.0a1b.jpg"]
    images = samples_of([scenery(0), scenery(0).rotate(25), scenery(1)])
    first, turned, other = near_copy_groups([replace(s, name=name) for s, name in zip(images, names, strict=True)])
    assert first == turned != other


def test_an_image_is_decoded_once(tmp_path):
    scenery(77).save(tmp_path / "a.png")
    samples = samples_of([tmp_path / "a.png", ImageOps.mirror(scenery(77))])
    near_copy_groups(samples)
    (tmp_path / "a.png").unlink()
    assert len(set(near_copy_groups(samples))) == 1


def test_in_a_single_scene_only_the_copies_of_one_picture_are_a_group():
    frames = [scenery(0, (400, 120)).crop((left, 0, left + 160, 120)) for left in range(0, 30, 3)]
    samples = samples_of([*frames, *map(ImageOps.mirror, frames)])
    groups, is_one_scene = separable_groups(samples)
    assert len(set(near_copy_groups(samples))) == 1 and is_one_scene
    assert groups[:10].tolist() == groups[10:].tolist() and len(set(groups)) == 10
