"""A training run with a folder of its own: the stages, the saved model, the evaluation and the report."""

import json
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from classic_rcnn.data.collection import join
from classic_rcnn.data.records import listed
from classic_rcnn.data.splits import HELD_OUT, Splits
from classic_rcnn.detector import Detector
from classic_rcnn.errors import RcnnError
from classic_rcnn.evaluation.metrics import compute_metrics
from classic_rcnn.evaluation.results import write_results
from classic_rcnn.files import digest_of, remove_partial_files, write_file
from classic_rcnn.model import storage
from classic_rcnn.model.own_parts import NO_OWN_PARTS, OwnParts
from classic_rcnn.outputs import lock_folder, mark_if_empty
from classic_rcnn.progress import say
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.runs import run_folder
from classic_rcnn.runs.cache import fingerprint
from classic_rcnn.runs.cluster_stages import stages_for
from classic_rcnn.runs.fingerprints import described
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.memory import advising_on_memory, peak_memory
from classic_rcnn.runs.preflight import check_before_starting
from classic_rcnn.runs.run_folder import RECORD, RunRecord, StageRecord, write_json
from classic_rcnn.runs.sides import sides_to_record
from classic_rcnn.runs.source import Source, require_readable
from classic_rcnn.runs.stages import Stages
from classic_rcnn.units import duration

_EVALUATION_FILES = ("metrics.json", "detections.json", "report.html")
# For each stage that has a curve: its file, and its array in the stage's result.
_CURVES = dict.fromkeys(("finetuning", "localiser"), ("losses.json", "losses")) | {"svms": ("mining.json", "mining")}
_LAST_FIT = (
    "These figures are from before the last fit: the saved model then learned from the held-out images too. "
    "To keep them unseen, train into a new folder with --set learn_held_out=false."
)


class Run:
    """Use it in a ``with`` block: it keeps other commands out of its folder until the block ends."""

    def __init__(
        self,
        folder: Path,
        splits: Splits,
        recipe: Recipe,
        machine: Machine,
        *,
        source: Source | None = None,
        overwrite: bool = False,
        own: OwnParts = NO_OWN_PARTS,
    ) -> None:
        """Start a run, or go on with the one in ``folder``. Nothing is written until every check has passed."""
        self.folder, self.splits, self._started = folder, splits, time.time()
        digests, cache = run_folder.digests_of(splits.train), str(machine.cache.folder)
        recipe = own.applied_to(recipe)
        recipe = recipe if overwrite else run_folder.recipe_to_go_on_with(folder, recipe)
        self.record = RunRecord(
            run_folder.FORMAT,
            recipe.flat(),
            source,
            cache,
            machine.device_name,
            splits.train_name,
            digests,
        )
        earlier = run_folder.claim(folder, self.record, splits, overwrite)
        self.stages = stages_for(splits.train, recipe, machine, own)
        #: The training whose model is saved. It differs from the first where held-out images are learned at the end.
        self.last = self.stages
        if recipe.learn_held_out and splits.test_name == HELD_OUT:
            self.last = Stages(join([splits.train, splits.test]), self.stages.recipe, machine, own, self.stages)
        self.keys = self._fingerprints()
        if earlier and not overwrite:
            self._require_same_parts(earlier)
        if "evaluation" not in self._still_valid(earlier):
            require_readable([*splits.train, *splits.test])
            check_before_starting(self.stages, splits.test)
        with ExitStack() as stack:
            stack.enter_context(lock_folder(folder))
            # Another command may have used the folder while the checks ran.
            earlier = run_folder.claim(folder, self.record, splits, overwrite)
            self.record.stages = self._still_valid(earlier)
            if earlier:
                self.record.model_digest, self.record.own_parts = earlier.model_digest, earlier.own_parts
                self.record.format = earlier.format if earlier.recipe == self.record.recipe else self.record.format
            self.record.held_out = sides_to_record(folder, splits)
            mark_if_empty(folder)
            self._record_stage("data", 0)
            if "model" in self.record.stages or not (folder / "model").exists():  # else they describe the old model
                self._write_recipe_and_splits()
            self._lock = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def _require_same_parts(self, earlier: RunRecord) -> None:
        """A recipe says only that a part is a researcher's own, not which. A proposer is known by its boxes."""
        now = self.stages.own_part_keys
        if earlier.train_digests != self.record.train_digests:
            now.pop("proposer", None)
        if changed := [part for part, key in now.items() if earlier.own_parts.get(part, key) != key]:
            raise RcnnError(f"{self.folder}: holds a run with another {changed[0]}; {run_folder.OVERWRITE_ADVICE}")

    def _still_valid(self, earlier: RunRecord | None) -> dict[str, StageRecord]:
        stages = earlier.stages if earlier else {}
        return {name: stage for name, stage in stages.items() if stage.fingerprint == self.keys.get(name)}

    def _write_recipe_and_splits(self) -> None:
        splits = self.splits
        write_file(self.folder / "recipe.toml", self.stages.recipe.to_toml())
        names = {"train": [sample.name for sample in splits.train], "test": [sample.name for sample in splits.test]}
        write_json(
            self.folder / "splits.json", {"train_split": splits.train_name, "test_split": splits.test_name} | names
        )

    def _fingerprints(self) -> dict[str, str]:
        train, test, stages = self.splits.train, self.splits.test, self.stages
        return {
            "data": fingerprint("data", described(train), described(test)),
            **stages.keys,
            "model": self.last.model_key,
            "evaluation": stages.evaluation_key(test),
        }

    @property
    def is_trained(self) -> bool:
        """Whether the folder has this run's model, so that no stage is needed, whatever the cache has lost."""
        return "model" in self.record.stages

    def complete(self, stage: str) -> None:
        """Compute a stage, with any before it, and record them. A stage that the recipe skips is no work."""
        if stage in self.stages.keys:
            self.stages.result(stage)
            for name, seconds in self.stages.seconds.items():
                result = self.stages.result(name)
                if name in _CURVES:
                    file, array = _CURVES[name]
                    write_file(self.folder / file, json.dumps(np.round(result.get(array, []), 5).tolist()))
                self._record_stage(name, seconds, int(result.get("memory", 0)))

    def train(self) -> Detector:
        """Every stage. The model is saved in the folder."""
        if detector := self._saved_model():
            return detector
        for stage in self.stages.keys:  # one by one, so that each is on record as soon as it ends
            self.complete(stage)
        if self.last is not self.stages:
            say(f"Learning from the held-out images too ({len(self.splits.test):,}).")
        detector = self.last.detector()
        if not detector.can_be_saved:
            earlier = f" The model in {self.folder} is still the earlier one." * (self.folder / "model").exists()
            say(f"The classifier is not linear, and a model is never pickled, so this one is not saved.{earlier}")
            return detector
        detector.save(self.folder / "model")
        # An evaluation of this same run stays until it is written anew. Any other speaks of a model that has gone.
        if self.record.stages.pop("evaluation", None) is None:
            for name in _EVALUATION_FILES:
                (self.folder / name).unlink(missing_ok=True)
        self._write_recipe_and_splits()
        self.record.model_digest = digest_of(self.folder / "model" / storage.DOCUMENT)
        self.record.own_parts = self.stages.own_part_keys
        self._record_stage("model", 0 if self.last is self.stages else sum(self.last.seconds.values()))
        for stages in (self.stages, self.last):
            stages.cache.release(stages.keys.get("finetuning"))
        for folder in (self.folder, self.folder / "model"):
            remove_partial_files(folder, older_than=self._started)
        return detector

    def before_last_fit(self) -> Detector:
        """Train, and return the detector that has not seen the test images."""
        detector = self.train()
        return detector if self.last is self.stages else self.stages.detector()

    def evaluate(self) -> dict[str, Any]:
        """Train, then detect in the test images; write the detections, the metrics and the report."""
        if (metrics := self._saved_metrics()) and self._has_model():
            say("Nothing has changed: every stage is cached.")
            return metrics
        self.splits.require_test()
        detector, test, notes = self.before_last_fit(), self.splits.test, self.splits.warnings
        if self.last is not self.stages:
            notes = [*notes, _LAST_FIT, *_classes_of_last_fit(self.splits)]
        started = time.perf_counter()
        with peak_memory() as peak, advising_on_memory("evaluation"):
            found = self.stages.detect(detector, test)
        metrics = compute_metrics(test, found, detector.min_score)
        seconds = time.perf_counter() - started
        metrics["notes"] += notes
        say(f"evaluation: done in {duration(seconds)}")
        write_results(self.folder / "detections.json", test, found)
        write_json(self.folder / "metrics.json", metrics)
        from classic_rcnn.report.advice import Origin
        from classic_rcnn.report.page import write_report

        source = self.record.source
        times = {
            name.replace("model", "last fit"): one.seconds for name, one in self.record.stages.items() if one.seconds
        }
        write_report(
            self.folder / "report.html",
            title=self.folder.resolve().name,
            data=test,
            recipe=detector.recipe,
            origin=Origin(self.folder.resolve(), source.arguments if source else ["DATA"], self.splits.train),
            proposals=self.stages.proposals_in(detector, test),
            found=found,
            metrics=metrics,
            losses=self._curve("finetuning") or self._curve("localiser"),
            mining=self._curve("svms"),
            seconds=times | {"evaluation": seconds},
            notes=[self.splits.summary, *self.splits.notes],
        )
        self._record_stage("evaluation", seconds, peak.bytes)
        return metrics

    def _saved_model(self) -> Detector | None:
        """This run's model, unless it is lost or damaged."""
        if "model" in self.record.stages:
            with suppress(RcnnError):
                code: dict[str, Any] = {"proposer": self.stages.own.proposer, "backbone": self.stages.own.backbone}
                return Detector.load(self.folder / "model", device=self.record.device, **code)
        return None

    def _has_model(self) -> bool:
        """A model whose files are just as they were saved need not be loaded to know that it is sound."""
        with suppress(RcnnError):
            folder, document = storage.read_document(self.folder / "model")
            if "model" in self.record.stages and digest_of(folder / storage.DOCUMENT) == self.record.model_digest:
                return bool(storage.read_arrays(folder, document))
        return self._saved_model() is not None

    def _saved_metrics(self) -> dict[str, Any] | None:
        """This run's metrics, unless a file of its evaluation is lost or damaged."""
        if "evaluation" not in self.record.stages:
            return None
        with suppress(FileNotFoundError, ValueError):
            metrics = run_folder.read_metrics(self.folder)
            msgspec.json.decode((self.folder / "detections.json").read_bytes(), type=list[msgspec.Raw])
            has_report = (self.folder / "report.html").read_bytes().rstrip().endswith(b"</html>")
            # Only a run of version 0.2, which records no digest of its model, can lack a warning that is due.
            if has_report and (self.record.model_digest or set(self.splits.warnings) <= set(metrics["notes"])):
                return metrics
        return None

    def _curve(self, stage: str) -> list[Any]:
        path = self.folder / _CURVES[stage][0]
        with suppress(FileNotFoundError, ValueError):
            return msgspec.json.decode(path.read_bytes(), type=list[float | list[int]]) if stage in self.keys else []
        return []

    def _record_stage(self, stage: str, seconds: float, memory: int = 0) -> None:
        self.record.stages[stage] = StageRecord(self.keys[stage], round(float(seconds), 2), memory)
        write_json(self.folder / RECORD, self.record)


def _classes_of_last_fit(splits: Splits) -> list[str]:
    """A note on the classes whose only examples were held out, if there are any."""
    trained, tested = ({label for sample in data for label in sample.labels} for data in (splits.train, splits.test))
    names = [splits.train.classes[label] for label in sorted(tested - trained)]
    note = f"Only the last fit learned these classes. They score 0 here, and are uncalibrated: {listed(names)}."
    return [note] if names else []
