import pytest

from classic_rcnn.errors import RcnnError
from classic_rcnn.outputs import check_output


def nothing(_):
    return False


def test_what_is_missing_empty_or_our_own_is_free_and_stays_untouched(tmp_path):
    (tmp_path / "out/images").mkdir(parents=True)
    (tmp_path / "out/.DS_Store").touch()
    (tmp_path / "ours.txt").write_text("ours")
    before = set(tmp_path.rglob("*"))
    check_output(tmp_path / "out", nothing, "taken", is_folder=True)
    check_output(tmp_path / "new/file.txt", nothing, "taken")
    check_output(tmp_path / "ours.txt", lambda path: path.read_text() == "ours", "taken")
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("name", "is_folder", "cause"),
    [
        ("out", True, "out: taken"),
        ("out/labels/a.txt", False, "a.txt: taken"),
        ("out", False, "a file is needed"),
        ("out/labels/a.txt", True, "a folder is needed"),
        ("out/labels/a.txt/run", True, "not a folder that can be written to"),
    ],
)
def test_anything_else_is_refused(name, is_folder, cause, tmp_path):
    (tmp_path / "out/labels").mkdir(parents=True)
    (tmp_path / "out/labels/a.txt").touch()
    with pytest.raises(RcnnError, match=cause):
        check_output(tmp_path / name, nothing, "taken", is_folder=is_folder)
