"""Every figure for a card, in one command: the paper's two experiments, scoring, a folder, and faster-rcnn.

Each step is a process of its own, and the trainings start from an empty cache. ``--memory-gb 8`` holds torch to that
much of the card. ``--device cpu --subset 4 --iterations 2 --boxes 50`` rehearses all of it without a card.
"""

import argparse
import json
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import torchvision
from timing import compare, new_parser, print_machine

import classic_rcnn as rcnn
from classic_rcnn.cli.main import app
from classic_rcnn.ops.compiling import LONG_JOB, job_of
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.run import Run
from classic_rcnn.runs.source import Source


def experiment(args: argparse.Namespace, name: str, changes: dict) -> None:
    """What ``rcnn train`` does with these settings, evaluation included."""
    started, source = time.perf_counter(), Source.of(args.data)
    changes = {"proposals.engine": "native", "proposals.limit": args.boxes, "features.weights": args.weights} | changes
    machine, splits = Machine(args.device, cache=args.work / f"cache-{name}"), source.splits(subset=args.subset)
    with Run(args.work / name, splits, rcnn.Recipe.preset("paper", changes), machine, source=source) as run:
        metrics = run.evaluate()
    seconds = {stage: done.seconds for stage, done in run.record.stages.items() if done.seconds}
    print(f"{name}: {100 * metrics['voc07']['mAP']:.1f} mAP in {(time.perf_counter() - started) / 60:.1f} min")
    print(f"  seconds: {json.dumps(seconds)}")


def fine_tuned(args: argparse.Namespace) -> None:
    experiment(args, "fine-tuned", {"finetune.iterations": args.iterations})


def pool5(args: argparse.Namespace) -> None:
    experiment(args, "pool5", {"finetune.iterations": 0, "features.layer": "pool5", "refinement": "none"})


def scoring(args: argparse.Namespace) -> None:
    """Given boxes, beside plain torch: ``roi_align``, then AlexNet in fp32."""
    detector = rcnn.Detector.load(args.work / "fine-tuned", device=args.device)
    network = torchvision.models.alexnet(num_classes=len(detector.classes)).eval().to(args.device)
    images = [sample.image() for sample in rcnn.load_dataset(args.data).samples[: args.subset or 20]]
    cases = [(image, rcnn.selective_search(image, limit=args.boxes or 2000)) for image in images]

    @torch.no_grad()
    def plain(case: tuple) -> object:
        pixels, boxes = (torch.from_numpy(array).to(args.device) for array in case)
        pixels = pixels.permute(2, 0, 1)[None] / 255
        crops = (torchvision.ops.roi_align(pixels, [some], 227, sampling_ratio=1) for some in boxes.split(512))
        return torch.cat([network(some) for some in crops]).cpu()

    contenders = {"plain": plain, "ours": lambda case: detector.detect(case[0], proposals=case[1])}
    compare("Scoring given boxes, in a short job", contenders, cases)
    with job_of(LONG_JOB):
        detector.detect(cases[-1][0], proposals=cases[-1][1])  # compiles for a second size of image too
        compare("The same in a long job, which is compiled", contenders, cases)


def folder(args: argparse.Namespace) -> None:
    """Reading and the search are included. The command also draws each image, and writes it."""
    paths = [sample.path for sample in Source.of(args.data).splits(subset=args.subset).test]
    detector, started = rcnn.Detector.load(args.work / "fine-tuned", device=args.device), time.perf_counter()
    with detector.job_of(len(paths)):
        count = sum(1 for _ in detector.detect_many(paths))
    print(f"detect_many: {1000 * (time.perf_counter() - started) / count:.1f} ms an image, over {count:,}")
    options = ["--model", args.work / "fine-tuned", "--out", args.work / "found", "--device", args.device]
    started = time.perf_counter()
    app(["detect", *map(str, [*paths, *options])], standalone_mode=False)
    print(f"rcnn detect, warm: {1000 * (time.perf_counter() - started) / count:.1f} ms an image")


def successors(args: argparse.Namespace) -> None:
    images = str(args.subset or 32)
    sys.argv[1:] = [str(args.data), "--device", args.device, "--images", images, "--precisions"]
    runpy.run_path(str(Path(__file__).with_name("successors.py")), run_name="__main__")


STEPS = {step.__name__: step for step in (fine_tuned, pool5, scoring, folder, successors)}

if __name__ == "__main__":
    parser = new_parser(__doc__)
    parser.set_defaults(device="cuda")
    parser.add_argument("data", type=Path, help="VOC 2007")
    parser.add_argument("--weights", default="", help="AlexNet's, if not the published ones")
    parser.add_argument("--memory-gb", type=float, help="of the card, that torch may take")
    parser.add_argument("--subset", type=int, help="images on each side, for a rehearsal")
    parser.add_argument("--iterations", type=int, default=70_000)
    parser.add_argument("--boxes", type=int, default=0, help="an image; 0 for all")
    parser.add_argument("--work", type=Path, help="keep the runs and the caches here")
    parser.add_argument("--step", choices=STEPS, help="only this one; the later ones need fine_tuned's --work")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        arguments.work = arguments.work or Path(scratch)
        if arguments.step is None:
            print_machine()
            command = [sys.executable, *sys.argv, "--work", str(arguments.work), "--step"]
            sys.exit(sum(subprocess.run([*command, step]).returncode != 0 for step in STEPS))
        if arguments.device == "cuda" and arguments.memory_gb:
            share = arguments.memory_gb * 1e9 / torch.cuda.get_device_properties(0).total_memory
            torch.cuda.set_per_process_memory_fraction(min(share, 1.0))
        STEPS[arguments.step](arguments)
        if arguments.device == "cuda":
            print(f"{torch.cuda.get_device_name()}: {torch.cuda.max_memory_reserved() / 1e9:.1f} GB at most\n")
