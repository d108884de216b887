"""Set a model's ONNX files, in fp32 and int8, beside the model in torch: time an image, COCO AP, and a cold process.

The files are exported into --work, unless they are there already. Everything runs on the CPU.
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from timing import compare, print_machine

from classic_rcnn import Detections, Detector, RcnnError, load_dataset
from classic_rcnn.evaluation.metrics import compute_metrics


def exported(detector: Detector, work: Path) -> dict[str, Path]:
    files = {"ONNX, fp32": work / "fp32.onnx", "ONNX, int8": work / "int8.onnx"}
    for name, path in list(files.items()):
        try:
            if not path.exists():
                detector.export(path, int8=path.stem == "int8")
            print(f"{name}: {path.stat().st_size / 1e6:.0f} MB")
        except RcnnError as error:
            print(f"{name} is left out: {error}")
            del files[name]
    return files


def runtime_alone(path: Path, images: list[np.ndarray]) -> list[Detections]:
    """As another program would run the file: with none of this package's code, and so with no tiles."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    outputs = (session.run(None, {"image": image, "min_score": np.array(0, np.float32)}) for image in images)
    return [Detections(boxes, scores.astype(float), labels) for boxes, scores, labels in outputs]


def cold_process(model: Path, photo: Path) -> None:
    with tempfile.TemporaryDirectory() as out:
        command = ["detect", photo, "--model", model, "--out", out, "--device", "cpu"]
        subprocess.run([sys.executable, "-m", "classic_rcnn", *command], check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path, required=True, help="a run folder or a saved model")
    parser.add_argument("--work", type=Path, required=True, help="a folder for this model's ONNX files")
    parser.add_argument("--split", default="test")
    parser.add_argument("--images", type=int, help="by default all")
    parser.add_argument("--processes", type=int, default=5, help="cold starts of each model")
    args = parser.parse_args()

    print_machine()
    model = Detector.load(args.model, device="cpu", precision="fp32")
    files = exported(model, args.work)
    data = load_dataset(args.data, args.split).with_classes(model.classes)
    data = replace(data, samples=data.samples[: args.images])
    images = [sample.image() for sample in data]

    detectors = {"torch, fp32": model} | {name: Detector.load(path) for name, path in files.items()}
    contenders = {name: partial(detector.detect, min_score=0) for name, detector in detectors.items()}
    found = {name: own.results for name, own in compare(f"Each of {len(images)} images", contenders, images).items()}
    found |= {f"{name}, ONNX Runtime alone": runtime_alone(path, images) for name, path in files.items()}
    print("\nCOCO AP")
    for name, detections in found.items():
        print(f"  {name:<32}{100 * compute_metrics(data, detections, 0.5, [])['coco']['AP']:6.2f}")

    commands = {name: partial(cold_process, path) for name, path in ({"torch": args.model} | files).items()}
    compare("rcnn detect on one image, from a cold process", commands, [data[0].source], args.processes)


if __name__ == "__main__":
    main()
