"""A training run with a folder of its own: the stages, the saved model, the evaluation and the report."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from classic_rcnn.data.splits import Splits
from classic_rcnn.detector import Detector
from classic_rcnn.errors import RcnnError
from classic_rcnn.evaluation.metrics import compute_metrics
from classic_rcnn.evaluation.results import write_results
from classic_rcnn.files import OUTPUT_MARK, remove_partial_files, write_file
from classic_rcnn.model import storage as model_file
from classic_rcnn.progress import say
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.runs import run_folder
from classic_rcnn.runs.cache import fingerprint
from classic_rcnn.runs.cluster_stages import stages_for
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.memory import advising_on_memory, peak_memory
from classic_rcnn.runs.preflight import check_before_starting
from classic_rcnn.runs.run_folder import RECORD, Done, Record, write_json
from classic_rcnn.runs.source import Source, require_readable
from classic_rcnn.runs.stages import described
from classic_rcnn.units import duration

_EVALUATION_FILES = ("metrics.json", "detections.json", "report.html")
_CURVES = {"finetuning": ("losses.json", "losses"), "svms": ("mining.json", "mining")}  # file, and array of the result


class Run:
    def __init__(
        self,
        folder: Path,
        splits: Splits,
        recipe: Recipe,
        machine: Machine,
        *,
        source: Source | None = None,
        overwrite: bool = False,
    ) -> None:
        """Start a run, or go on with the one in ``folder``. Nothing is written until every check has passed."""
        self.folder, self.splits, self._started = folder, splits, time.time()
        digests, cache = run_folder.digests_of(splits.train), str(machine.cache.folder)
        self.record = Record(
            run_folder.FORMAT, recipe.flat(), source, cache, machine.device_name, splits.train_name, digests
        )
        is_users = run_folder.holds_files(folder)  # or a run's, and marked already
        try:
            earlier = run_folder.claim(folder, self.record)
        except RcnnError:
            if not overwrite:
                raise
            earlier = None
        self.stages = stages_for(splits.train, recipe, machine)
        self.keys = self._fingerprints()
        if earlier is not None:
            self.record.stages = {k: done for k, done in earlier.stages.items() if done.fingerprint == self.keys.get(k)}
        if "evaluation" not in self.record.stages:
            require_readable([*splits.train, *splits.test])
            check_before_starting(self.stages, len(splits.test))
        if not is_users:
            write_file(folder / OUTPUT_MARK, "")
        self._note("data", 0)
        write_file(folder / "recipe.toml", self.stages.recipe.to_toml())
        sides = {"train": (splits.train_name, splits.train), "test": (splits.test_name, splits.test)}
        names = {side: [sample.name for sample in data] for side, (_, data) in sides.items()}
        write_json(folder / "splits.json", {f"{side}_split": name for side, (name, _) in sides.items()} | names)

    def _fingerprints(self) -> dict[str, str]:
        train, test, stages = self.splits.train, self.splits.test, self.stages
        return {
            "data": fingerprint("data", described(train), described(test)),
            **stages.keys,
            "model": stages.model_key,
            "evaluation": stages.evaluation_key(test),
        }

    def complete(self, stage: str) -> None:
        """Compute a stage, with any before it, and record them. A stage that the recipe skips is no work."""
        if stage in self.stages.keys:
            self.stages.result(stage)
            for name, seconds in self.stages.seconds.items():
                result = self.stages.result(name)
                if name in _CURVES:
                    file, array = _CURVES[name]
                    write_file(self.folder / file, json.dumps(np.round(result.get(array, []), 5).tolist()))
                self._note(name, seconds, int(result.get("memory", 0)))

    def train(self) -> Detector:
        """Every stage. The model is saved in the folder."""
        if "model" in self.record.stages:
            with suppress(RcnnError):  # a model that is lost or damaged is made again
                return Detector.load(self.folder, device=self.record.device)
        for stage in self.stages.keys:  # one by one, so that each is on record as soon as it ends
            self.complete(stage)
        detector = self.stages.detector()
        for name in _EVALUATION_FILES:  # they speak of the model that is about to go
            (self.folder / name).unlink(missing_ok=True)
        detector.save(self.folder / "model")
        self._note("model", 0)
        for folder in (self.folder, self.folder / "model"):
            remove_partial_files(folder, older_than=self._started)
        return detector

    def evaluate(self) -> dict[str, Any]:
        """Train, then detect in the test images; write the detections, the metrics and the report."""
        if "evaluation" in self.record.stages and all((self.folder / name).is_file() for name in _EVALUATION_FILES):
            with suppress(ValueError):
                if self._has_model():
                    say("Nothing has changed: every stage is cached.")
                    return json.loads((self.folder / "metrics.json").read_bytes())
        detector, test = self.train(), self.splits.test
        started = time.perf_counter()
        with peak_memory() as peak, advising_on_memory("evaluation"):
            found = self.stages.detect(detector, test)
        metrics = compute_metrics(test, found, detector.min_score)
        seconds = time.perf_counter() - started
        say(f"evaluation: done in {duration(seconds)}")
        write_results(self.folder / "detections.json", test, found)
        write_json(self.folder / "metrics.json", metrics)
        from classic_rcnn.report.page import write_report

        times = {name: done.seconds for name, done in self.record.stages.items() if done.seconds}
        write_report(
            self.folder / "report.html",
            title=self.folder.resolve().name,
            data=test,
            recipe=detector.recipe,
            proposals=self.stages.proposals(detector, test),
            found=found,
            metrics=metrics,
            losses=self._curve("finetuning"),
            mining=self._curve("svms"),
            seconds=times | {"evaluation": seconds},
            notes=[self.splits.summary, *self.splits.notes],
        )
        self._note("evaluation", seconds, peak.bytes)
        return metrics

    def _has_model(self) -> bool:
        with suppress(RcnnError):
            return "model" in self.record.stages and bool(
                model_file.read_arrays(*model_file.read_document(self.folder))
            )
        return False

    def _curve(self, stage: str) -> list[Any]:
        path = self.folder / _CURVES[stage][0]
        with suppress(FileNotFoundError, ValueError):
            return json.loads(path.read_bytes()) if stage in self.keys else []
        return []

    def _note(self, stage: str, seconds: float, memory: int = 0) -> None:
        self.record.stages[stage] = Done(self.keys[stage], round(float(seconds), 2), memory)
        write_json(self.folder / RECORD, self.record)
