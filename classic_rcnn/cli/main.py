"""The ``rcnn`` command. Each command imports what it needs when it runs, so that ``--help`` answers at once."""

import errno
import io
import sys
from collections.abc import Callable

import typer

from classic_rcnn import __version__
from classic_rcnn.cli import detecting, downloading, explaining, inspecting, sweeping, training
from classic_rcnn.errors import RcnnError
from classic_rcnn.runs.memory import advising_on_memory


def new_app() -> typer.Typer:
    return typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


app = new_app()
for command in (
    training.demo,
    inspecting.check,
    training.train,
    detecting.detect,
    detecting.evaluate,
    detecting.export,
    inspecting.propose,
    sweeping.ablate,
    sweeping.compare,
    explaining.explain,
    inspecting.recipe,
    downloading.download,
    inspecting.cache,
):
    app.command()(command)


@app.callback(invoke_without_command=True, no_args_is_help=True)
def _rcnn(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    """R-CNN object detection: train on labelled images, detect, evaluate."""
    if version:
        print(__version__)
        raise typer.Exit


def run_plainly(program: Callable[[], object]) -> None:
    """Run a program so that a user's mistake, or a full disk, is one message and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name must not end a run on a narrow code page
    try:
        with advising_on_memory():
            program()
    except RcnnError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        advice = "; free some (`rcnn cache --clear`), and the same command goes on" * (error.errno == errno.ENOSPC)
        sys.exit(f"Error: {where}{error.strerror or error}{advice}")


def main() -> None:
    run_plainly(app)
