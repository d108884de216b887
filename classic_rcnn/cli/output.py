"""What the commands print on standard output."""

import json
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from classic_rcnn.units import duration, file_size, percent

if TYPE_CHECKING:
    from classic_rcnn.report.ablation import Ablation
    from classic_rcnn.report.comparison import Comparison
    from classic_rcnn.runs.detect_folder import Row


def print_json(document: object) -> None:
    print(json.dumps(document, indent=1))


def print_json_list(items: Iterable[object]) -> None:
    """Print what :func:`print_json` would, without holding the whole list."""
    separator = ""
    print("[", end="")
    for item in items:
        print(separator, textwrap.indent(json.dumps(item, indent=1), " "), sep="\n", end="")
        separator = ","
    print("\n]" if separator else "]")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, title in enumerate(header):
        table.add_column(title, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    Console(markup=False, emoji=False, highlight=False).print(table)
    print()


def print_found(rows: Iterable["Row"]) -> None:
    """Images' objects are added up. A video shows the same objects again and again, so its frames' are not."""
    images, objects = 0, Counter[str]()
    frames, most = Counter[str](), defaultdict[str, Counter[str]](Counter)
    for row in rows:
        if row.frame is None:
            images += 1
            objects.update(row.found.counts())
        else:
            frames[str(row.source.path)] += 1
            most[str(row.source.path)] |= Counter(row.found.counts())
    if objects:
        print_table(["Class", "Found"], objects.most_common())
    if images:
        print(f"Images: {images:,}. Objects: {objects.total():,}.")
    for video, count in frames.items():
        peaks = ", ".join(f"{name} {number:,}" for name, number in most[video].most_common())
        print(f"{video}: Frames searched: {count:,}. Most in one frame: {peaks or 'nothing was found'}.")


def print_metrics(metrics: Mapping[str, Any]) -> None:
    from classic_rcnn.evaluation.metrics import threshold_notes

    old, new, counts = metrics["voc07"], metrics["voc12"], metrics["at_threshold"]
    by_class = isinstance(counts["min_score"], Mapping)
    numbers = metrics.get("counts", {})  # the metrics.json of an older run has none
    columns = {
        "VOC07 AP %": {name: percent(ap) for name, ap in old["per_class"].items()},
        "VOC12 AP %": {name: percent(ap) for name, ap in new["per_class"].items()},
        "Threshold": {name: f"{score:g}" for name, score in counts["min_score"].items()} if by_class else None,
        "Objects": {name: f"{count['true']:,}" for name, count in numbers.items()} or None,
        "Found": {name: f"{count['found']:,}" for name, count in numbers.items()} or None,
    }
    shown = {title: cells for title, cells in columns.items() if cells is not None}
    names = [name for name, count in numbers.items() if any(count.values())] or old["per_class"]
    rows = [[name, *(cells.get(name, "-") for cells in shown.values())] for name in names]
    print_table(["Class", *shown], [*rows, ["mAP", percent(old["mAP"]), percent(new["mAP"])]])
    for kind in ("AP", "AR"):
        print("COCO %: " + ", ".join(f"{k} {percent(v)}" for k, v in metrics["coco"].items() if k.startswith(kind)))
    start = "each class's threshold" if by_class else f"score {counts['min_score']:g}"
    print(
        f"From {start}: TP {counts['TP']:,}, FP {counts['FP']:,}, FN {counts['FN']:,}, "
        f"precision {percent(counts['precision'])}%, recall {percent(counts['recall'])}%"
    )
    for note in (*threshold_notes(metrics), *metrics["notes"]):
        print(note)


def print_summary(summary: Mapping[str, Any]) -> None:
    splits = summary["splits"]
    print(f"Format: {summary['format']}", *summary["notes"], sep="\n", end="\n\n")
    print_table(["Split", "Images", "Boxes"], [(name, n["images"], n["boxes"]) for name, n in splits.items()])
    print_table(["Class", *splits], [(name, *counts.values()) for name, counts in summary["boxes_per_class"].items()])
    sides = ", ".join(f"{name} {side:.0f}" for name, side in summary["box_sizes"].items())
    print(f"Box sizes (square root of the area, in pixels): {sides or 'no boxes'}")
    print("Problems:" if summary["problems"] else "No problems.", *summary["problems"], sep="\n- ")


def print_proposal_quality(split: str, quality: Mapping[str, Any]) -> None:
    print(f"{split}: {quality['images']:,} images, {quality['boxes_per_image']:,.0f} boxes an image")
    if quality["recall"] is not None:
        print(f"Recall at IoU 0.5: {percent(quality['recall'])}%. MABO: {percent(quality['mabo'])}%.\n")
        print_table(["First boxes", "Recall %"], [(n, percent(value)) for n, value in quality["recall_at"].items()])


def print_ablation(ablation: "Ablation") -> None:
    rows = []
    for row in ablation.rows:
        if (difference := ablation.difference(row)) is None:
            rows.append([row.variant.name, "-", "", "failed", "", ""])
            continue
        value, low, high = (f"{100 * figure:+.1f}" for figure in difference[:3])
        gain = f"{value} ({low} to {high})" * (row is not ablation.baseline)
        figures = [percent(row.map), gain, difference.verdict, percent(row.metrics["coco"]["AP"])]
        rows.append([row.variant.name, *figures, duration(row.seconds or 0)])
    print_table([ablation.study.name, "mAP %", "Difference (95%)", "", "COCO AP %", "Time"], rows)
    for line in (*ablation.notes, *([f"The paper: {ablation.study.finding}"] * bool(ablation.study.finding))):
        print(line)


def print_comparison(comparison: "Comparison") -> None:
    rows = [
        [
            *(name, percent(own.metrics["voc07"]["mAP"]), percent(own.metrics["coco"]["AP"])),
            *(duration(own.train_seconds), duration(own.seconds_an_image), file_size(own.peak_memory)),
        ]
        for name, own in comparison.contenders.items()
    ]
    print_table(["Preset", "VOC07 mAP %", "COCO AP %", "Training", "An image", "Memory"], rows)
    print_table(["Preset", "Backbone"], [(name, own.backbone) for name, own in comparison.contenders.items()])
