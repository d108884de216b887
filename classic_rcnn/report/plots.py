"""Plots, made with matplotlib's objects alone: no pyplot, no window and no global state."""

import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from classic_rcnn.evaluation.decisions import ThresholdCounts
from classic_rcnn.evaluation.outcomes import envelope
from classic_rcnn.evaluation.voc import Curve
from classic_rcnn.files import write_file
from classic_rcnn.report.drawing import class_colour
from classic_rcnn.report.lettering import font_families

WIDE, NARROW = 6.4, 3.8  #: widths in inches; on a phone, only the narrow plot's text can be read

_MAX_NAMED = 20  # curves in a legend; with more classes, the best ten and the worst ten
_INK, _GREY, _PALE, _RULE = "#181e2a", "#566174", "#c3cad6", "#e3e7ee"


def loss_curve(losses: Sequence[float], width: float = WIDE) -> Figure:
    """The loss of each iteration, under its moving average."""
    figure, axes = new_plot("Iteration", "Loss", height=3, width=width)
    values = np.asarray(losses, np.float64)
    steps = np.arange(1, len(values) + 1)
    window = max(len(values) // 25, 1)
    totals = np.concatenate([[0], values.cumsum()])
    starts = np.maximum(steps - window, 0)
    smooth = (totals[steps] - totals[starts]) / (steps - starts)

    marker = "o" if len(values) == 1 else ""
    axes.plot(steps, values, color=colour(0), alpha=0.25, linewidth=0.8, label="each iteration")
    axes.plot(steps, smooth, color=colour(0), linewidth=2, marker=marker, label=f"mean of the last {window}")
    axes.set_ylim(bottom=0)
    axes.margins(x=0.01)
    axes.xaxis.set_major_locator(MaxNLocator(round(width), integer=True))
    axes.legend(frameon=False, loc="upper right")
    return figure


def mining_curve(history: Sequence[Sequence[int]], width: float = WIDE) -> Figure:
    """Hard negatives against images mined. Each row starts with those taken so far and those still held."""
    figure, axes = new_plot("Images mined", "Hard negatives", height=3, width=width)
    taken, held = np.vstack([[0, 0], np.asarray(history)[:, :2]]).T
    axes.plot(taken, color=colour(0), linewidth=2, label="taken so far")
    axes.plot(held, color=colour(1), linewidth=1.5, label="still held")
    axes.set_ylim(bottom=0)
    axes.margins(x=0.01)
    axes.xaxis.set_major_locator(MaxNLocator(round(width), integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(frameon=False, loc="outside upper right", ncols=2)
    return figure


def class_curve(curve: Curve, min_score: float) -> Figure:
    """A small plot of one class's raw curve, over its envelope, with a dot at the threshold. It names nothing."""
    figure, axes = new_plot("Recall", "Precision", height=1.8, width=1.9)
    figure.set_layout_engine("none")  # a page has many of these, and laying one out takes as long as drawing it
    axes.set_position((0.25, 0.24, 0.68, 0.73))
    axes.fill_between(*_steps(curve), step="pre", color=colour(0), alpha=0.22, linewidth=0, zorder=2)
    axes.plot(*_steps(curve), drawstyle="steps-pre", color=colour(0), linewidth=1.6)
    axes.plot(curve.recall, curve.precision, color=_INK, linewidth=0.6)
    last = np.flatnonzero(curve.scores >= min_score)[-1:]
    axes.plot(curve.recall[last], curve.precision[last], "o", color=colour(1), markeredgecolor="white", clip_on=False)
    axes.set(xlim=(0, 1.01), ylim=(0, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks([0, 0.5, 1], ["0", "50", "100"])
    axes.tick_params(pad=3)
    axes.xaxis.labelpad, axes.yaxis.labelpad = 2, -2
    return figure


def threshold_curves(sweep: ThresholdCounts, min_score: float | None) -> Figure:
    """A small plot of precision and recall against the threshold, over one of the count. It names nothing."""
    figure, shares = new_plot("", "Per cent", height=2.7, width=1.9)
    figure.set_layout_engine("none")
    shares.set_position((0.29, 0.56, 0.65, 0.41))
    counts = _styled(figure.add_axes((0.29, 0.16, 0.65, 0.33)), "Threshold", "Count")
    shares.plot(sweep.thresholds, sweep.precision, color=colour(0), linewidth=1.6)
    shares.plot(sweep.thresholds, sweep.recall, color=colour(2), linewidth=1.6)
    shares.set_ylim(0, 1.03)
    shares.set_yticks([0, 0.5, 1], ["0", "50", "100"])
    counts.plot(sweep.thresholds, sweep.found, color=colour(4), linewidth=1.6)
    counts.axhline(sweep.objects, color=_INK, linewidth=0.8, linestyle="--")
    counts.set_ylim(0, 2.05 * sweep.objects)  # the lowest thresholds keep far more, and would flatten the rest
    counts.set_yticks([0, sweep.objects, 2 * sweep.objects])
    counts.yaxis.set_major_formatter(lambda count, _: f"{count:.0f}" if count < 1000 else f"{count / 1000:.1f}k")
    for axes, labels in ((shares, ["", "", ""]), (counts, ["0", "0.5", "1"])):
        if min_score is not None:
            axes.axvline(min_score, color=colour(1), linewidth=1.2)
        axes.set_xlim(0, 1)
        axes.set_xticks([0, 0.5, 1], labels)
        axes.tick_params(pad=3)
        axes.xaxis.labelpad = 2
        axes.yaxis.set_label_coords(-0.31, 0.5)
    return figure


def best_and_worst(ap_per_class: Mapping[str, float]) -> list[str]:
    """The classes by falling AP. Of more than twenty, the best ten and the worst ten."""
    ranked, half = sorted(ap_per_class, key=lambda name: -ap_per_class[name]), _MAX_NAMED // 2
    return ranked if len(ranked) <= _MAX_NAMED else ranked[:half] + ranked[-half:]


def precision_recall(curves: Mapping[str, Curve], ap_per_class: Mapping[str, float]) -> Figure:
    """Each class's precision envelope, with its AP. Of many classes only the best and worst are named."""
    named = best_and_worst({name: ap_per_class[name] for name in curves})
    figure, axes = new_plot("Recall", "Best precision at this recall or more", height=4.2)

    lines = {}
    for name, curve in curves.items():
        (lines[name],) = axes.plot(*_steps(curve), drawstyle="steps-pre", color=_PALE, linewidth=0.6)
    for index, name in enumerate(name for name in curves if name in named):
        lines[name].set(color=colour(index), linewidth=2 if len(named) < 6 else 1.3, zorder=3)
    axes.set(xlim=(0, 1.01), ylim=(0, 1.02))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))

    if named:
        legend = figure.legend(
            [lines[name] for name in named],
            [f"{100 * ap_per_class[name]:.1f}  {name[:23] + '…' if name[24:] else name}" for name in named],
            title="AP" if len(named) == len(curves) else f"AP: best and worst {len(named) // 2} of {len(curves)}",
            loc="outside right upper",
            alignment="left",
            frameon=False,
            fontsize=9,
            labelspacing=0.4,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
            text.set_fontfamily(font_families(text.get_text()))
    return figure


def render(figure: Figure, file_format: str = "png") -> bytes:
    """The figure as the content of a file."""
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # such letters are drawn as boxes
        figure.savefig(content, format=file_format)
    return content.getvalue()


def save_figure(path: Path, figure: Figure) -> None:
    """Write a figure atomically, in the format that the suffix names."""
    write_file(path, render(figure, path.suffix.removeprefix(".")))


def new_plot(x_name: str, y_name: str, height: float, width: float = WIDE) -> tuple[Figure, Axes]:
    """An empty plot in the style of every page. Its sides are in inches."""
    figure = Figure(figsize=(width, height), dpi=180, layout="constrained")
    return figure, _styled(figure.add_subplot(), x_name, y_name)


def _styled(axes: Axes, x_name: str, y_name: str) -> Axes:
    axes.set_xlabel(x_name, color=_GREY)
    axes.set_ylabel(y_name, color=_GREY)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, pad=5, labelcolor=_GREY)
    axes.grid(color=_RULE)
    return axes


def colour(index: int) -> str:
    """A class's colour, as matplotlib and CSS write it."""
    return "#" + bytes(class_colour(index)).hex()


def _steps(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """The envelope at recall 0 and wherever recall rises; the false positives between add nothing to see."""
    rises = np.diff(curve.recall, prepend=0.0) > 0
    heights = envelope(curve.precision)[rises]
    return np.r_[0, curve.recall[rises]], np.r_[heights.max(initial=0), heights]
