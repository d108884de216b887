"""Watching the package's function calls inside each stage of a run, so that a kill can land in the middle of one.

As a program, it takes the arguments of :func:`run_until_killed` from the global ``ORDERS``.
"""

import itertools
import os
import signal
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import torch

import classic_rcnn
from classic_rcnn.cli.main import app
from classic_rcnn.runs.stages import Stages
from classic_rcnn.training import finetuning

PACKAGE = str(Path(classic_rcnn.__file__).parent)
#: The functions that do the stages' work. ``Stages.compute`` is told its stage.
WORK = [(Stages, "compute", None), (classic_rcnn.Detector, "save", "model"), (Stages, "detect", "evaluation")]


@contextmanager
def watching(on_call):
    """Calls ``on_call(stage, number)`` as each function of the package starts, in any thread, while a stage works."""

    def watched(function, name):
        def work(own, *arguments):
            numbers, before = itertools.count(1), (sys.gettrace(), threading.gettrace())

            def trace(frame, *_):
                if frame.f_code.co_filename.startswith(PACKAGE):
                    on_call(name or arguments[0], next(numbers))

            sys.settrace(trace)
            threading.settrace(trace)
            try:
                return function(own, *arguments)
            finally:
                sys.settrace(before[0])
                threading.settrace(before[1])

        return work

    with ExitStack() as stack:
        for owner, method, name in WORK:
            stack.enter_context(mock.patch.object(owner, method, watched(getattr(owner, method), name)))
        yield


def run_until_killed(arguments, fatal, threads):
    """Run the command. ``fatal`` is the stage and the number of the call that it does not survive, or None."""

    def on_call(*call):
        if call == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    torch.set_num_threads(threads)
    finetuning.CHECKPOINT_EVERY = 0
    with watching(on_call):
        app(arguments, standalone_mode=False)


if __name__ == "__main__":
    run_until_killed(**globals()["ORDERS"])
