"""An ablation: one detector for each variant of a recipe. Whatever the variants share, the cache computes once."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from classic_rcnn.data.splits import Splits
from classic_rcnn.errors import RcnnError, message_of
from classic_rcnn.evaluation import voc
from classic_rcnn.evaluation.bootstrap import resampled_maps
from classic_rcnn.evaluation.metrics import compute_metrics
from classic_rcnn.evaluation.results import read_results, write_results
from classic_rcnn.files import write_file
from classic_rcnn.progress import say
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.variants import Study, Variant
from classic_rcnn.report.ablation import Ablation, Row
from classic_rcnn.runs.cache import fingerprint
from classic_rcnn.runs.cluster_stages import ClusterStages, run_trials, stages_for
from classic_rcnn.runs.forecast import Forecast
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.memory import advising_on_memory
from classic_rcnn.runs.preflight import make_room, say_the_plan
from classic_rcnn.runs.results_folder import claim_results
from classic_rcnn.runs.run_folder import read_metrics, write_json
from classic_rcnn.runs.source import require_readable
from classic_rcnn.runs.stages import Stages
from classic_rcnn.runs.trial import Trial
from classic_rcnn.units import duration, file_size


@dataclass
class _Entry:
    """A variant on its way to a row."""

    variant: Variant
    row: Row
    recipe: Recipe | None = None  #: with every ``auto`` resolved
    keys: dict[str, str] = field(default_factory=dict)
    rows_key: str = ""


class Sweep:
    def __init__(self, folder: Path, splits: Splits, recipe: Recipe, study: Study, machine: Machine) -> None:
        splits.require_test()
        self.folder, self.splits, self.recipe, self.machine = folder, splits, recipe, machine
        self.entries = [_Entry(variant, Row(variant)) for variant in study.variants]
        self.ablation = Ablation(study, [entry.row for entry in self.entries], splits, recipe)

    def run(self, overwrite: bool = False) -> Ablation:
        """Fill in every row that the folder lacks. One that fails gets a message, and the rest go on."""
        asked = [fingerprint("variant", self.recipe.changes(), entry.variant.overrides) for entry in self.entries]
        with claim_results(self.folder, "sweep", asked, self.splits, overwrite):
            self._fill_in()
        for entry in self.entries:
            if entry.row.is_done:
                self.machine.cache.release(entry.keys.get("finetuning"))
        return self.ablation

    def _fill_in(self) -> None:
        self._plan()
        if self.machine.cluster is not None:
            self._on_cluster()
        for number, entry in enumerate(self.entries, 1):
            if entry.row.is_pending:
                say(f"Variant {number} of {len(self.entries)}: {entry.variant.name}")
                with self._attempt(entry):
                    self._keep(entry, Trial.run(self._stages(entry), self.splits.test))
                self.ablation.write_table(self.folder / "results.csv")
        self.ablation.write_table(self.folder / "results.csv")
        self.ablation.write_report(self.folder / "report.html")

    def _stages(self, entry: _Entry) -> Stages:
        """Made anew for each use, since each holds a network."""
        return stages_for(
            self.splits.train, entry.recipe or self.recipe.override(entry.variant.overrides), self.machine
        )

    @contextmanager
    def _attempt(self, entry: _Entry) -> Iterator[None]:
        try:
            with advising_on_memory():
                yield
        except OSError:  # a full disk would fail every variant
            raise
        except Exception as error:
            entry.row.error = message_of(error)
            say(f"{entry.variant.name} failed: {entry.row.error}")

    def _plan(self) -> None:
        """Read the finished rows, and say what the others will cost."""
        require_readable([*self.splits.train, *self.splits.test])
        forecast, stages = Forecast(self.splits.test), None
        for entry in self.entries:
            with self._attempt(entry):
                stages = self._stages(entry)
                entry.recipe, entry.keys, entry.rows_key = stages.recipe, stages.keys, stages.rows_key
                entry.row.folder = f"variants/{stages.evaluation_key(self.splits.test)[-12:]}"
                with suppress(RcnnError, FileNotFoundError, ValueError):
                    self._read(entry)
                if entry.row.is_pending:
                    if "finetuning" not in stages.keys:
                        _ = stages.pretrained  # weights that lack a layer fail the variant now, before any work
                    forecast.add(stages)
        pending, done = (sum(getattr(row, state) for row in self.ablation.rows) for state in ("is_pending", "is_done"))
        if pending and stages:
            say_the_plan(stages)
            alone = " on this machine alone" * (self.machine.cluster is not None)
            say(
                f"Variants to run: {pending}; finished earlier: {done}. "
                f"Expect roughly {duration(forecast.seconds)}{alone}."
            )
            make_room(stages, forecast.bytes, f"They need about {file_size(forecast.bytes)}")
        elif done:
            say("Nothing is left to compute.")

    def _on_cluster(self) -> None:
        """What several variants need comes first, on all the workers. Then each variant is one task."""
        pending = [entry for entry in self.entries if entry.row.is_pending]
        uses = Counter(key for entry in pending for key in (*entry.keys.values(), entry.rows_key))
        searched, described = set(), set()  # of the test images
        for entry in pending:
            with self._attempt(entry):
                stages = self._stages(entry)
                assert isinstance(stages, ClusterStages)
                for stage, key in entry.keys.items():
                    # Variants with other keys may yet share each image's search, map or pool5.
                    is_shared = stage in ("proposals", "maps") or (stage == "features" and uses[entry.rows_key] > 1)
                    if is_shared or uses[key] > 1:
                        stages.result(stage)
                if (search := entry.keys.get("proposals")) and search not in searched:
                    stages.spread("proposals", self.splits.test)
                    searched.add(search)
                is_shared = uses[entry.rows_key] > 1 and (entry.rows_key, search) not in described
                if (
                    is_shared
                    and stages.device.type == "cpu"
                    and stages.has_room_for(self.splits.test, stages.pretrained[0])
                ):
                    if "finetuning" in stages.keys:
                        stages.result("finetuning")
                    stages.spread("detection", self.splits.test)
                    described.add((entry.rows_key, search))
        if pending := [entry for entry in pending if entry.row.is_pending]:
            trials = run_trials([self._stages(entry) for entry in pending], self.splits.test)
            for entry, trial in zip(pending, trials, strict=True):
                with self._attempt(entry):
                    if isinstance(trial, str):
                        raise RcnnError(trial)
                    if trial is not None:
                        self._keep(entry, trial)
                self.ablation.write_table(self.folder / "results.csv")

    def _keep(self, entry: _Entry, trial: Trial) -> None:
        """``metrics.json`` is written last: it marks the row as finished."""
        assert entry.recipe is not None
        folder, test = self.folder / entry.row.folder, self.splits.test
        write_file(folder / "recipe.toml", entry.recipe.to_toml())
        write_results(folder / "detections.json", test, trial.found)
        write_json(folder / "seconds.json", [round(trial.seconds, 2), round(trial.train_seconds, 2)])
        metrics = compute_metrics(test, trial.found, trial.min_score)
        write_json(folder / "metrics.json", metrics | {"notes": metrics["notes"] + self.splits.warnings})
        self._read(entry)

    def _read(self, entry: _Entry) -> None:
        row, test = entry.row, self.splits.test
        folder = self.folder / row.folder
        metrics, times = read_metrics(folder), (folder / "seconds.json").read_bytes()
        row.seconds, row.train_seconds = msgspec.json.decode(times, type=tuple[float, float])
        matches = voc.match(test, read_results(folder / "detections.json", test))
        row.resampled = resampled_maps(test, matches, groups=self.ablation.groups)
        row.metrics = metrics
