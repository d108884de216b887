"""Several presets on one split, each as an ordinary run, measured in the same way."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

from joblib.externals import loky

from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.data.splits import Splits
from classic_rcnn.data.views import sample_views
from classic_rcnn.detector import Detector
from classic_rcnn.errors import message_of
from classic_rcnn.evaluation.recall import recall_curve
from classic_rcnn.evaluation.results import read_results
from classic_rcnn.experiments.profiling import step_seconds
from classic_rcnn.model.images import InputImage
from classic_rcnn.progress import say
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.report.comparison import Comparison, Contender
from classic_rcnn.runs.cache import fingerprint
from classic_rcnn.runs.machine import Machine, MachineOptions
from classic_rcnn.runs.memory import advising_on_memory
from classic_rcnn.runs.results_folder import claim_results
from classic_rcnn.runs.run import Run
from classic_rcnn.runs.search_store import search_key
from classic_rcnn.runs.source import Source
from classic_rcnn.threads import Result, torch_threads

_TIMED_IMAGES, _TIMED_SECONDS = 12, 20  # whichever comes first
_SHOWN_IMAGES = 4


def compare_presets(
    folder: Path, source: Source, splits: Splits, recipes: Mapping[str, Recipe], machine: Machine, overwrite: bool
) -> Comparison:
    """Train each preset in ``folder/NAME``, or take the run that is there. One that fails does not stop the rest."""
    splits.require_test()
    asked = [fingerprint(name, recipe.changes()) for name, recipe in recipes.items()]
    comparison = Comparison(splits, _spread(splits.test, _SHOWN_IMAGES), machine.description)
    with claim_results(folder, "comparison", asked, splits, overwrite):
        for name, recipe in recipes.items():
            say(f"\n{name}")
            outcome = _in_own_process(
                _contender, folder / name, source, splits, recipe, machine.options, comparison.shown, overwrite
            )
            if isinstance(outcome, str):
                say(f"{name} failed: {outcome}")
            comparison.outcomes[name] = outcome
        if comparison.contenders or not (folder / "results.csv").exists():
            comparison.write_table(folder / "results.csv")
            comparison.write_report(folder / "report.html")
    return comparison


def _in_own_process(function: Callable[..., Result], *arguments: object) -> Result | str:
    """So that no preset's peak memory holds what an earlier one left behind."""
    pool = loky.ProcessPoolExecutor(1, initializer=_end_with_parent)
    try:
        return pool.submit(function, *arguments).result()
    except loky.BrokenProcessPool:
        return "its process was killed, most likely for lack of memory; lower --jobs"
    except Exception as error:
        return message_of(error)
    finally:
        pool.shutdown(kill_workers=True)


def _end_with_parent() -> None:
    """If the command is killed, its training must not go on unseen, beside the command that resumes it."""
    import os
    import threading

    import psutil

    def watch() -> None:
        while parent and parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
        os._exit(1)

    parent = psutil.Process().parent()
    threading.Thread(target=watch, daemon=True).start()


def _contender(
    folder: Path,
    source: Source,
    splits: Splits,
    recipe: Recipe,
    options: MachineOptions,
    shown: list[int],
    overwrite: bool,
) -> Contender:
    with (
        Machine(*options) as machine,
        advising_on_memory(),
        Run(folder, splits, recipe, machine, source=source, overwrite=overwrite) as run,
    ):
        metrics, detector, test = run.evaluate(), run.train(), splits.test
        proposals = run.stages.proposals_in(run.before_last_fit(), test)
        found, stages = read_results(folder / "detections.json", test), run.record.stages
        return Contender(
            recipe=detector.recipe,
            metrics=metrics,
            # As in the papers' tables, the search is left out: presets share it, so only the first would pay.
            train_seconds=sum(
                stages[stage].seconds for stage in stages if stage in {*run.stages.keys, "model"} - {"proposals"}
            ),
            step_seconds=_time_detection(detector, test, machine),
            peak_memory=max(done.memory for done in stages.values()),
            model_bytes=sum(path.stat().st_size for path in (folder / "model").iterdir()),
            cache_bytes=_cache_bytes(run, detector),
            recall=recall_curve(test, proposals),
            detections=[found[index].above(detector.min_score) for index in shown],
        )


def _spread(data: Dataset, count: int) -> list[int]:
    """Some images with objects, from all over the set."""
    having = [index for index, sample in enumerate(data) if sample.has_objects] or [0]
    return having[:: -(-len(having) // count)]


def _time_detection(detector: Detector, test: Dataset, machine: Machine) -> dict[str, float]:
    """Seconds an image for each step of ``detect``, with no cache, one image at a time on all the cores."""
    images, spent = [test[index] for index in _spread(test, _TIMED_IMAGES)], []
    with torch_threads(machine.jobs):
        detector.detect(images[0].image())  # compiles, and fills caches
        for image in map(Sample.image, images):
            started = time.perf_counter()
            detector.detect(image)
            spent.append(time.perf_counter() - started)
            if sum(spent) > _TIMED_SECONDS:
                break
        steps = step_seconds(detector, map(Sample.image, images[: max(len(spent) // 3, 1)]))
    return {step: seconds / sum(steps.values()) * sum(spent) / len(spent) for step, seconds in steps.items()}


def _cache_bytes(run: Run, detector: Detector) -> int:
    stages, keys = run.stages, set(run.stages.keys.values())
    store, test = stages.store_for(detector.model), sample_views(run.splits.test, stages.recipe)
    for image in map(InputImage.of_view, [*stages.views, *test]):
        keys |= {search_key(image.content, stages.recipe), *store.entries(image)}
    return sum(map(stages.cache.size_of, keys))
