"""Time every command, the stage scripts and the Python calls, each in a fresh process, on N and 10 N images.

Peak memory is read from the operating system, so this runs on Linux and macOS.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import new_parser, print_machine

from classic_rcnn import load_dataset
from classic_rcnn.data.export import export_labels

RCNN = [sys.executable, "-m", "classic_rcnn"]
SCRIPTS = sorted(Path(__file__).parents[1].glob("0*.py"))
PYTHON_CALLS = """
import sys, classic_rcnn as rcnn
data = rcnn.load_dataset(sys.argv[1])
rcnn.evaluate(rcnn.Detector.load(sys.argv[2], device=sys.argv[3]), data)
"""


def measure(*commands: list) -> tuple[float, float]:
    """Seconds in all, and the largest peak of memory in gigabytes."""
    start, peak = time.perf_counter(), 0
    for command in commands:
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                log.seek(0)
                sys.exit(log.read().decode())
        peak = max(peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    return time.perf_counter() - start, peak / 1e9


def tasks(data: Path, folder: Path, preset: str, device: str) -> dict[str, list[list]]:
    run, staged, cache, on = folder / "run", folder / "staged", ["--cache", folder / "cache"], ["--device", device]
    train = [*RCNN, "train", data, "--preset", preset, "--out", run, *cache, *on]
    first_script = [sys.executable, SCRIPTS[0], data, "--preset", preset, "--out", staged, *cache, *on]
    results = ["--detections", run / "detections.json"]
    return {
        "check": [[*RCNN, "check", data]],
        "propose": [[*RCNN, "propose", data, "--preset", preset, "--cache", folder / "proposals"]],
        "train, cold cache": [train],
        "train again": [train],
        "the eight scripts, warm cache": [first_script, *([sys.executable, script, staged] for script in SCRIPTS[1:])],
        "detect": [[*RCNN, "detect", data, "--model", run, "--out", folder / "drawn", *on]],
        "evaluate --model": [[*RCNN, "evaluate", data, "--model", run, *on]],
        "evaluate --detections": [[*RCNN, "evaluate", data, *results]],
        "Python: load and evaluate": [[sys.executable, "-c", PYTHON_CALLS, data, run, device]],
        "cache": [[*RCNN, "cache", *cache]],
    }


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--preset", default="modern")
    parser.add_argument("--images", type=int, default=20, help="N")
    args = parser.parse_args()

    print_machine()
    for name in ("--help", "recipe"):
        print(f"{name:32}{min(measure([*RCNN, name])[0] for _ in range(5)):8.2f} s")
    everything = load_dataset(args.data)
    with tempfile.TemporaryDirectory() as scratch:
        columns = []
        for count in (args.images, 10 * args.images):
            folder = Path(scratch, str(count))
            data = export_labels(everything.subset(range(count)), "voc", folder / "data")
            columns.append(tasks(data, folder, args.preset, args.device))
        print(f"{'':32}{args.images:>12} images{10 * args.images:>12} images")
        for name in columns[0]:
            cells = ("{:9.1f} s {:4.1f} GB".format(*measure(*column[name])) for column in columns)
            print(f"{name:32}", *cells, sep="", flush=True)


if __name__ == "__main__":
    main()
