"""Several presets side by side, as a table and as a page."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter, ScalarFormatter

from classic_rcnn.data.splits import Splits
from classic_rcnn.detections import Detections
from classic_rcnn.recipe.recipe import Recipe
from classic_rcnn.report.drawing import draw_boxes, draw_detections
from classic_rcnn.report.html import write_page
from classic_rcnn.report.plots import NARROW, colour, new_plot
from classic_rcnn.report.tables import accuracy_cells, class_cells, write_records

STEPS = ("proposals", "convolutions", "regions", "suppression")
_TRUTH = (255, 255, 255)

#: VOC07 mAP on VOC 2007's test split, as each paper gives it, for the networks nearest to AlexNet and for VGG16.
PUBLISHED = {
    "paper": {"CaffeNet": 0.585, "VGG16": 0.660},
    "fast-rcnn": {"CaffeNet": 0.571, "VGG16": 0.669},
    "faster-rcnn": {"ZF": 0.599, "VGG16": 0.699},
}


@dataclass(frozen=True)
class Contender:
    recipe: Recipe
    metrics: dict[str, Any]
    train_seconds: float
    step_seconds: dict[str, float]  #: an image
    peak_memory: int
    model_bytes: int
    cache_bytes: int
    recall: dict[int, float]  #: of the first so many proposals
    detections: list[Detections]  #: in the images that are shown

    @property
    def backbone(self) -> str:
        return self.recipe.features.backbone.removeprefix("timm/")

    @property
    def seconds_an_image(self) -> float:
        return sum(self.step_seconds.values())

    @property
    def proposer(self) -> str:
        return "RPN" if self.recipe.reads("rpn") else f"selective search ({self.recipe.proposals.engine})"

    def recall_at(self, count: int) -> float | None:
        """With fewer proposals than that, of them all."""
        return max((value for first, value in self.recall.items() if first <= count), default=None)


@dataclass(frozen=True)
class Comparison:
    splits: Splits
    shown: list[int]  #: test images
    machine: str
    outcomes: dict[str, Contender | str] = field(default_factory=dict)  #: by preset; a message if it failed

    @property
    def contenders(self) -> dict[str, Contender]:
        return {name: outcome for name, outcome in self.outcomes.items() if isinstance(outcome, Contender)}

    @property
    def errors(self) -> dict[str, str]:
        return {name: outcome if isinstance(outcome, str) else "" for name, outcome in self.outcomes.items()}

    def write_table(self, path: Path) -> None:
        """Figures are fractions, seconds and bytes."""
        records = [
            {"preset": name, **(_cells(name, outcome) if isinstance(outcome, Contender) else accuracy_cells({}))}
            | {"error": self.errors[name]}
            for name, outcome in self.outcomes.items()
        ]
        write_records(path, records)

    def write_report(self, path: Path) -> None:
        test, contenders, scenes = self.splits.test, self.contenders, []
        for number, sample in enumerate(test[index] for index in self.shown):
            image, objects = sample.image(), len(sample.boxes)
            found = {name: contender.detections[number] for name, contender in contenders.items()}
            drawn = [
                ("labels", objects, draw_boxes(image, sample.boxes, _TRUTH, [test.classes[k] for k in sample.labels]))
            ]
            drawn += [(name, len(own), draw_detections(image, own, test.classes)) for name, own in found.items()]
            scenes.append((sample.name, drawn))
        write_page(
            path,
            "comparison.html",
            title=" · ".join(self.outcomes),
            comparison=self,
            published=published,
            steps={step: colour(index) for index, step in enumerate(STEPS)},
            colour=colour,
            recall=self._recall_plot(),
            scenes=scenes,
        )

    @property
    def proposers(self) -> dict[str, Contender]:
        """Presets that share a search share a line: their names, and the one that takes most of its boxes."""
        groups: dict[object, dict[str, Contender]] = {}
        for name, own in self.contenders.items():
            groups.setdefault((own.proposer, own.recall_at(100), own.recall_at(300)), {})[name] = own
        return {
            ", ".join(group): max(group.values(), key=lambda own: max(own.recall, default=0))
            for group in groups.values()
        }

    def _recall_plot(self) -> Figure:
        figure, axes = new_plot("Proposals an image", "Recall at IoU 0.5", width=NARROW, height=3)
        for index, contender in enumerate(self.proposers.values()):
            axes.plot(list(contender.recall), list(contender.recall.values()), color=colour(index), linewidth=2)
        axes.set(xscale="log", ylim=(0, 1.02), xlim=(1, max(axes.get_xlim()[1], 10)))
        axes.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        return figure


def published(preset: str) -> str:
    return "; ".join(f"{100 * figure:.1f} with {network}" for network, figure in PUBLISHED.get(preset, {}).items())


def _cells(name: str, contender: Contender) -> dict[str, object]:
    return {
        "backbone": contender.backbone,
        "precision": contender.recipe.features.precision,
        **accuracy_cells(contender.metrics),
        "published_on_voc2007": published(name),
        "train_seconds": round(contender.train_seconds, 1),
        "seconds_an_image": round(contender.seconds_an_image, 4),
        **{f"{step}_seconds": round(contender.step_seconds[step], 4) for step in STEPS},
        "peak_memory_bytes": contender.peak_memory,
        "model_bytes": contender.model_bytes,
        "cache_bytes": contender.cache_bytes,
        "proposals": contender.proposer,
        **{f"recall_at_{count}": contender.recall_at(count) for count in (100, 300, 1000, 2000)},
        **class_cells(contender.metrics),
    }
