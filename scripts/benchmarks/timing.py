"""Timing for all the benchmarks: contenders run in one process, in turn, on the same inputs."""

import argparse
import os
import platform
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Timing:
    """One contender's wall-clock seconds for each call, and what it returned for each input."""

    seconds: np.ndarray
    results: list[Any]


def processor_name() -> str:
    if platform.system() == "Darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def print_machine() -> None:
    print(f"{processor_name()}, {os.cpu_count()} logical processors, {platform.system()}")


def new_parser(description: str | None) -> argparse.ArgumentParser:
    """A benchmark's arguments, starting with the one that they all take."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="where any network runs")
    return parser


def alternate(
    contenders: Mapping[str, Callable[[Any], Any]], inputs: Sequence[Any], rounds: int = 1
) -> dict[str, Timing]:
    """Time each contender on each input, ``rounds`` times over, after a warm-up on the first input.

    The order is reversed from one input to the next, so that neither a drift in the machine's speed nor a
    warm cache favours anyone. A contender that uses a GPU must wait for it before it returns.
    """
    for run in contenders.values():
        run(inputs[0])
    order = list(contenders)
    seconds: dict[str, list[float]] = {name: [] for name in order}
    results: dict[str, list[Any]] = {name: [] for name in order}
    for round_ in range(rounds):
        for value in inputs:
            for name in order:
                start = time.perf_counter()
                result = contenders[name](value)
                seconds[name].append(time.perf_counter() - start)
                if round_ == 0:
                    results[name].append(result)
            order.reverse()
    return {name: Timing(np.array(seconds[name]), results[name]) for name in contenders}


def compare(
    title: str, contenders: Mapping[str, Callable[[Any], Any]], inputs: Sequence[Any], rounds: int = 1
) -> dict[str, Timing]:
    """Run :func:`alternate` and print the mean times. The first contender is the peer of all the others.

    A ratio is of total times, and its spread is the 10th to 90th percentile of the ratios of single calls.
    """
    timings = alternate(contenders, inputs, rounds)
    peer = next(iter(timings.values()))
    width = max(map(len, timings))
    print(f"\n{title}")
    for name, timing in timings.items():
        line = f"  {name:<{width}}  {timing.seconds.mean() * 1000:10.1f} ms"
        if timing is not peer:
            low, high = np.percentile(peer.seconds / timing.seconds, [10, 90])
            line += f"  {peer.seconds.sum() / timing.seconds.sum():6.2f} times as fast ({low:.2f} to {high:.2f})"
        print(line, flush=True)
    return timings
