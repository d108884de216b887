import numpy as np
import pytest
from PIL import Image

from classic_rcnn.evaluation.voc import Curve
from classic_rcnn.report.plots import loss_curve, precision_recall, save_figure

CURVE = Curve(np.array([1, 1, 1, 1, 2]) / 2, np.array([1, 1 / 2, 1 / 3, 1 / 4, 2 / 5]), np.ones(5))


def test_the_loss_is_smoothed_over_the_iterations_before():
    raw, smooth = loss_curve([4.0, 2.0] * 25).axes[0].lines
    assert raw.get_ydata().tolist() == [4, 2] * 25
    assert smooth.get_ydata().tolist() == [4] + [3] * 49


def test_a_curve_is_drawn_as_its_envelope():
    (line,) = precision_recall({"cat": CURVE}, {"cat": 0.7}).axes[0].lines
    assert line.get_xydata().tolist() == [[0, 1], [0.5, 1], [1, 0.4]]


def test_of_many_classes_the_best_and_worst_are_named():
    aps = {f"c{i}": i / 200 for i in range(200)}
    figure = precision_recall(dict.fromkeys(aps, CURVE), aps)
    names = [text.get_text().split()[1] for text in figure.legends[0].get_texts()]
    assert len(figure.axes[0].lines) == 200
    assert names == [f"c{i}" for i in [*range(199, 189, -1), *range(9, -1, -1)]]


@pytest.mark.filterwarnings("error")
def test_names_are_plain_text_and_a_curve_may_be_empty(tmp_path):
    curves = {r"$\nosuchcommand{$": CURVE, "_猫": Curve(np.zeros(0), np.zeros(0), np.zeros(0))}
    figure = precision_recall(curves, dict.fromkeys(curves, 0.5))
    save_figure(tmp_path / "é.png", figure)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [f"50.0  {n}" for n in curves]
    with Image.open(tmp_path / "é.png") as picture:
        assert picture.format == "PNG"
