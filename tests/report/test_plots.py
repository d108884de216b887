import numpy as np
import pytest
from PIL import Image

from classic_rcnn.evaluation.voc import Curve
from classic_rcnn.report.plots import class_curve, loss_curve, mining_curve, precision_recall, save_figure

CURVE = Curve(np.array([1, 1, 1, 1, 2]) / 2, np.array([1, 1 / 2, 1 / 3, 1 / 4, 2 / 5]), np.ones(5))


def test_the_loss_is_smoothed_over_the_iterations_before():
    raw, smooth = loss_curve([4.0, 2.0] * 25).axes[0].lines
    assert raw.get_ydata().tolist() == [4, 2] * 25
    assert smooth.get_ydata().tolist() == [4] + [3] * 49


def test_a_curve_is_drawn_as_its_envelope():
    (line,) = precision_recall({"cat": CURVE}, {"cat": 0.7}).axes[0].lines
    assert line.get_xydata().tolist() == [[0, 1], [0.5, 1], [1, 0.4]]


def test_a_class_has_its_raw_curve_its_envelope_and_a_dot_at_the_threshold():
    curve = Curve(CURVE.recall, CURVE.precision, np.array([0.9, 0.8, 0.5, 0.2, 0.1]))
    interpolated, raw, dot = class_curve(curve, 0.5).axes[0].lines
    assert interpolated.get_ydata().tolist() == [1, 1, 0.4]
    assert raw.get_ydata().tolist() == CURVE.precision.tolist()
    assert dot.get_xydata().tolist() == [[0.5, 1 / 3]]
    assert len(class_curve(curve, 0.95).axes[0].lines[2].get_xydata()) == 0


def test_mining_starts_from_nothing():
    taken, held = mining_curve([(30, 12, 1), (35, 17, 1)]).axes[0].lines
    assert taken.get_xydata().tolist() == [[0, 0], [1, 30], [2, 35]]
    assert held.get_ydata().tolist() == [0, 12, 17]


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
