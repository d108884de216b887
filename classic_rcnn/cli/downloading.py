"""The command that fetches public data sets: download."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def download(
    name: Annotated[str, Argument(metavar="NAME", help="voc2007, voc2012 or bccd.")],
    out: Annotated[
        Path, Option("--out", metavar="DIR", help="The data set goes in DIR/NAME; by default here.", show_default=False)
    ] = Path(),
) -> None:
    """Download a public data set, ready to train on; the same command resumes."""
    from classic_rcnn.data.downloads import download_data
    from classic_rcnn.progress import track

    name = name.lower()
    folder = download_data(name, out.expanduser(), track)
    argument = f'"{folder}"' if " " in str(folder) else folder
    print(f"The data set is in {folder}. To train on it:")
    print(f"  rcnn train {argument} --preset modern --out runs/{name}")
