from pathlib import Path

import matplotlib
import numpy as np
import pytest

from classic_rcnn import Detections, RcnnError, load_image
from classic_rcnn.boxes import as_boxes
from classic_rcnn.report.drawing import class_colour, class_tag, draw_boxes, draw_detections, save_image, sheet

RED = (255, 0, 0)


def black(width, height):
    return np.zeros((height, width, 3), np.uint8)


def test_a_box_is_drawn_on_its_own_pixels_of_a_copy():
    image = black(100, 80)
    expected = black(100, 80)
    expected[20:60, 10:50] = RED
    expected[22:58, 12:48] = 0
    np.testing.assert_array_equal(draw_boxes(image, as_boxes([[10, 20, 50, 60]]), RED), expected)
    assert not image.any()


def test_no_detections_leave_the_image_as_it_is():
    np.testing.assert_array_equal(draw_detections(black(99, 70), Detections.empty(), []), black(99, 70))


def test_a_class_keeps_its_colour_whatever_its_rank():
    boxes = as_boxes([[10, 30, 60, 90], [110, 30, 160, 90]])
    for scores in ([0.9, 0.1], [0.1, 0.9]):
        picture = draw_detections(black(200, 100), Detections(boxes, np.array(scores), np.array([2, 0])), "abc")
        assert [tuple(picture[60, x]) for x in (10, 110)] == [class_colour(2), class_colour(0)]


@pytest.mark.parametrize(
    ("size", "drawn"),
    [((8, 8), (256, 256)), ((2000, 20), (2000, 20)), ((20, 2000), (20, 2000)), ((4000, 3000), (4000, 3000))],
)
def test_a_tag_is_legible_at_any_size(size, drawn):
    image, box = black(*size), as_boxes([[0, 0, *size]])
    picture = draw_boxes(image, box, RED, ["raccoon 0.93"])
    assert picture.shape[1::-1] == drawn
    rows, columns = np.nonzero(picture[..., 1] > 100)  # the white letters
    tall, long = sorted([np.ptp(rows) + 1, np.ptp(columns) + 1])
    assert tall >= max(7, min(drawn) / 60)
    assert long > 6 * tall


def test_tags_leave_the_objects_of_a_crowded_image_visible():
    corners = np.random.default_rng(0).integers(0, 450, (150, 2))
    boxes = np.hstack([corners, corners + 25])
    plain = draw_boxes(black(480, 480), boxes, RED)
    tagged = (draw_boxes(black(480, 480), boxes, RED, ["platelet 0.93"] * 150) != plain).any(axis=2)
    assert 0.03 < tagged.mean() < 0.13
    assert np.sort([tagged[y1:y2, x1:x2].mean() for x1, y1, x2, y2 in boxes])[-3] <= 0.05


def test_each_class_is_tagged_once_even_where_there_is_no_room():
    boxes = as_boxes([[x, y, x + 20, y + 20] for x in range(0, 200, 20) for y in range(0, 200, 20)])
    found = Detections(boxes, np.linspace(1, 0.5, 100), (np.arange(100) == 99).astype(int))
    pictures = {draw_detections(black(200, 200), found, names).tobytes() for names in ("ab", "cb", "ac")}
    assert len(pictures) == 3


def test_a_box_shows_on_a_background_of_its_own_colour():
    for colour in map(class_colour, range(20)):
        picture = draw_boxes(np.full((80, 100, 3), colour, np.uint8), as_boxes([[10, 20, 50, 60]]), colour)
        assert np.abs(picture[40].astype(int) - colour).max() > 100


def test_letters_that_the_usual_font_lacks_come_from_the_systems_fonts(system_fonts):
    stix = Path(matplotlib.get_data_path(), "fonts/ttf/STIXGeneral.ttf")  # it has this letter, which DejaVu lacks
    found, tags, pictures = Detections(as_boxes([[5, 30, 60, 60]]), np.ones(1), np.zeros(1, int)), [], set()
    for fonts in ([], [__file__, str(stix)]):
        system_fonts(fonts)
        tags.append(class_tag(0, ["の"]))
        pictures |= {draw_detections(black(99, 70), found, [name]).tobytes() for name in ("の", "#1")}
    assert (tags, len(pictures)) == (["#1", "の"], 2)


def test_accented_and_other_names_are_drawn():
    names = ["cafe", "café", "cafè", "猫", "two\nlines"]
    pictures = {draw_boxes(black(99, 70), as_boxes([[5, 30, 60, 60]]), RED, [n]).tobytes() for n in names}
    assert len(pictures) == len(names)


def test_a_sheet_keeps_each_aspect():
    page = sheet([black(200, 100), black(5, 20), black(2000, 1)], columns=2, cell=40)
    dark = ~page.any(axis=2)
    assert page.shape == (104, 104, 3)
    assert [dark[:52, :52].sum(), dark[:52, 52:].sum(), dark[52:].sum()] == [40 * 20, 10 * 40, 40 * 1]


def test_a_long_caption_stays_under_its_image():
    page = sheet([black(60, 60)], ["a long caption " * 9], columns=2, cell=60)
    assert (page[70:, :70] < 128).any()
    assert (page[:, 70:] == 255).all()


def test_saving_under_any_name(tmp_path):
    image = draw_boxes(black(80, 70), as_boxes([[5, 5, 30, 30]]))
    save_image(tmp_path / "é 猫" / "ü.png", image)
    np.testing.assert_array_equal(load_image(tmp_path / "é 猫" / "ü.png"), image)
    with pytest.raises(RcnnError, match=r"picture\.txt"):
        save_image(tmp_path / "picture.txt", image)
