import pytest

from classic_rcnn import RcnnError, load_dataset, load_image
from classic_rcnn.data.export import export_labels
from classic_rcnn.report.drawing import class_colour
from classic_rcnn.runs.label_pictures import write_label_pictures


def test_labels_are_drawn_by_class_and_never_among_the_users_files(make_blobs, tmp_path, capsys):
    data = load_dataset(export_labels(make_blobs(2), "coco", tmp_path))
    data[1].path.write_bytes(b"")
    for _ in range(2):
        write_label_pictures(data, tmp_path / "seen")
    picture = load_image(tmp_path / "seen" / data[0].name)
    for (x1, y1, _, y2), label in zip(data[0].boxes.astype(int), data[0].labels, strict=True):
        assert tuple(picture[(y1 + y2) // 2, x1]) == class_colour(label)
    assert f"Not drawn: {data[1].path}" in capsys.readouterr().err
    assert [sample.name for sample in load_dataset(tmp_path)] == [sample.name for sample in data]
    with pytest.raises(RcnnError, match="holds other files"):
        write_label_pictures(data, data[0].path.parent)
