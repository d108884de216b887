from classic_rcnn.data import inputs
from classic_rcnn.data.inputs import picture_names


def test_pictures_get_distinct_names_that_any_program_opens():
    given = ["a.jpg", "A.JPG", "a-2.jpg", "a.HEIC", "b/c.mov", "b/c.mp4", "../d.unknown"]
    assert picture_names(given) == ["a.jpg", "A-2.JPG", "a-2-2.jpg", "a-3.jpg", "b/c.mp4", "b/c-2.mp4", "d.png"]


def test_many_files_of_one_name_are_numbered_in_linear_time(monkeypatch):
    tried = []
    monkeypatch.setattr(inputs, "fold", lambda name: tried.append(name) or name)
    assert len(set(picture_names(["frame.jpg"] * 300))) == 300
    assert len(tried) < 10 * 300
