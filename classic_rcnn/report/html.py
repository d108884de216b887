"""What every page shares: one HTML file that needs nothing beside it, in which users' names stay text."""

import base64
import io
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from classic_rcnn.files import write_file
from classic_rcnn.report import plots
from classic_rcnn.units import duration, file_size, percent

_MAX_PICTURE_SIDE = 1400


def write_page(path: Path, template: str, **values: object) -> None:
    """Fill a template. Its filters ``picture`` and ``plot`` turn an array and a figure into an image's ``src``."""
    templates = Environment(
        loader=PackageLoader("classic_rcnn.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        percent=percent, duration=duration, file_size=file_size, picture=_picture_uri, plot=_plot_uri
    )
    write_file(path, templates.get_template(template).render(**values).encode(errors="replace"))


def _data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _plot_uri(figure: Figure) -> str:
    return _data_uri(plots.render(figure), "png")


def _picture_uri(image: np.ndarray) -> str:
    picture, content = Image.fromarray(image), io.BytesIO()
    picture.thumbnail((_MAX_PICTURE_SIDE, _MAX_PICTURE_SIDE))
    picture.save(content, "JPEG", quality=85, subsampling=0)  # full colour resolution keeps thin lines sharp
    return _data_uri(content.getvalue(), "jpeg")
