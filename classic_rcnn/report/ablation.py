"""A sweep's results, as a table and as a page."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from classic_rcnn.data.near_copies import separable_groups
from classic_rcnn.data.splits import Splits
from classic_rcnn.evaluation.bootstrap import RESAMPLES, interval
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.recipe.variants import Study, Variant
from classic_rcnn.report.html import write_page
from classic_rcnn.report.tables import accuracy_cells, class_cells, write_records

FEW_IMAGES = 30  #: under so many, the bootstrap's intervals are too narrow to call a variant better or worse


@dataclass(eq=False)
class Row:
    variant: Variant
    folder: str = ""
    metrics: dict[str, Any] = field(default_factory=dict)
    resampled: np.ndarray = field(default_factory=lambda: np.zeros(0))  #: mAP on each of the bootstrap's draws
    seconds: float | None = None
    train_seconds: float | None = None
    error: str = ""

    @property
    def is_done(self) -> bool:
        return bool(self.metrics)

    @property
    def is_pending(self) -> bool:
        return not (self.metrics or self.error)

    @property
    def map(self) -> float:
        return self.metrics["voc07"]["mAP"]


class Difference(NamedTuple):
    """A row's mAP less the baseline's, with its 95% interval."""

    value: float
    low: float
    high: float
    verdict: str


@dataclass(frozen=True, repr=False)
class Ablation:
    study: Study
    rows: list[Row]
    splits: Splits
    recipe: Recipe

    def __repr__(self) -> str:
        return f"Ablation({self.study.name!r}, rows={len(self.rows)})"

    @cached_property
    def groups(self) -> np.ndarray:
        """For each image that is evaluated on, the index of its first near-copy. Near-copies count as one image."""
        first: dict[int, int] = {}
        groups = separable_groups(self.splits.test.samples)[0].tolist()
        return np.array([first.setdefault(group, index) for index, group in enumerate(groups)])

    @cached_property
    def distinct_images(self) -> int:
        """How many of those groups have objects to find."""
        return len(set(self.groups[[sample.has_objects for sample in self.splits.test]]))

    @property
    def baseline(self) -> Row | None:
        """The study's own; if that failed, the first that did not."""
        own = self.rows[self.study.baseline]
        return next((row for row in (own, *self.rows * bool(own.error)) if row.is_done), None)

    def difference(self, row: Row) -> Difference | None:
        if not row.is_done or (baseline := self.baseline) is None:
            return None
        value, (low, high) = row.map - baseline.map, interval(row.resampled, baseline.resampled)
        if row is baseline:
            verdict = "baseline"
        elif np.array_equal(row.resampled, baseline.resampled, equal_nan=True):
            verdict = "no change"
        elif low <= 0 <= high:
            verdict = "within the noise"
        elif self.distinct_images < FEW_IMAGES:
            verdict = "too few images"
        else:
            verdict = "better" if low > 0 else "worse"
        return Difference(value, low, high, verdict)

    def published_difference(self, row: Row) -> float | None:
        return None if self.rows[self.study.baseline].error else row.variant.published_gain

    @property
    def notes(self) -> list[str]:
        notes = [*self.splits.notes, *self.splits.warnings]
        if self.distinct_images < FEW_IMAGES:
            notes.append(
                f"Distinct images with objects to evaluate on: {self.distinct_images}. With under {FEW_IMAGES} "
                "the true intervals are wider than these, so no variant is called better or worse."
            )
        return notes

    def write_table(self, path: Path) -> None:
        """A row for each variant that has finished or failed. Figures are fractions."""
        write_records(path, [self._record(row) for row in self.rows if not row.is_pending])

    def _record(self, row: Row) -> dict[str, object]:
        difference = self.difference(row) or (None,) * len(Difference._fields)
        return {
            "variant": row.variant.name,
            **{key: row.variant.overrides.get(key) for key in self.study.keys},
            **accuracy_cells(row.metrics),
            **dict(zip(("difference", "difference_low", "difference_high", "verdict"), difference, strict=True)),
            "published_mAP": row.variant.published,
            "published_difference": self.published_difference(row),
            "seconds": row.seconds,
            "train_seconds": row.train_seconds,
            "folder": row.folder if row.is_done else None,
            "error": row.error,
            **class_cells(row.metrics),
        }

    def write_report(self, path: Path) -> None:
        done = [row for row in self.rows if row.is_done]
        marks = [mark for row in done for mark in (self.difference(row) or ())[:3]]
        marks += [mark for row in done if (mark := self.published_difference(row)) is not None]
        write_page(
            path,
            "ablation.html",
            title=self.study.name,
            ablation=self,
            done=done,
            axis=Axis.around(np.array([0.0, *marks], float)),
            resamples=RESAMPLES,
        )


@dataclass(frozen=True)
class Axis:
    """The plot's scale of differences."""

    ticks: np.ndarray

    @classmethod
    def around(cls, marks: np.ndarray) -> "Axis":
        from matplotlib.ticker import MaxNLocator

        return cls(np.asarray(MaxNLocator(6).tick_values(marks.min() - 0.002, marks.max() + 0.002)))

    def place(self, value: float) -> str:
        """How far along the axis, in per cent."""
        return f"{100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]):.2f}"
