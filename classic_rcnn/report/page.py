"""A run's report: one HTML file that needs nothing beside it."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from classic_rcnn.evaluation.voc import Curve
from classic_rcnn.files import write_file
from classic_rcnn.report import plots

_MAX_PICTURE_SIDE = 1400
_WIDE_PICTURE = 900  # from this width on, an elongated picture gets a row to itself


def write_report(
    path: Path,
    *,
    title: str,
    metrics: Mapping[str, Any],
    curves: Mapping[str, Curve],
    pictures: Sequence[tuple[str, np.ndarray]],
    losses: Sequence[float],
    seconds: Mapping[str, float],
    notes: Sequence[str],
    recipe_toml: str,
) -> None:
    """Write the report. Sections with nothing to show are left out.

    ``metrics`` is the document of ``compute_metrics``, whose own notes follow ``notes``. ``pictures`` are
    pairs of a caption and an image; ``seconds`` gives the time of each stage.
    """
    templates = Environment(
        loader=PackageLoader("classic_rcnn.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(percent=_percent, duration=_duration, picture=_picture_uri, plot=_plot_uri)
    page = templates.get_template("report.html").render(
        title=title,
        metrics=metrics,
        curves=plots.precision_recall(curves, metrics["voc07"]["per_class"]) if curves else None,
        pictures=pictures,
        wide_picture=_WIDE_PICTURE,
        losses=plots.loss_curve(losses) if len(losses) else None,
        seconds=seconds,
        notes=list(dict.fromkeys([*notes, *metrics["notes"]])),
        recipe_toml=recipe_toml,
    )
    write_file(path, page)


def _percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.1f}"


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 3600 else f"{seconds / 3600:.1f} h"


def _data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _plot_uri(figure: Figure) -> str:
    return _data_uri(plots.render(figure), "png")


def _picture_uri(image: np.ndarray) -> str:
    picture, content = Image.fromarray(image), io.BytesIO()
    picture.thumbnail((_MAX_PICTURE_SIDE, _MAX_PICTURE_SIDE))
    picture.save(content, "JPEG", quality=85, subsampling=0)  # full colour resolution keeps thin lines sharp
    return _data_uri(content.getvalue(), "jpeg")
