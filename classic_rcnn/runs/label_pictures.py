"""Drawing a data set's labels into a folder, so that a person can see whether they were read as meant."""

from pathlib import Path

from classic_rcnn.data.dataset import Dataset, Sample
from classic_rcnn.data.inputs import picture_names
from classic_rcnn.errors import RcnnError
from classic_rcnn.files import OUTPUT_MARK
from classic_rcnn.outputs import check_output
from classic_rcnn.progress import say
from classic_rcnn.report.drawing import draw_labels, save_image
from classic_rcnn.runs.machine import Machine
from classic_rcnn.runs.own_files import OwnFiles
from classic_rcnn.units import image_count


def write_label_pictures(data: Dataset, folder: Path) -> None:
    """Write each image with its boxes, under the name that it has in the data set. Unreadable images are named."""
    # The mark hides the folder from a search for images, so it must never be put among the user's own.
    check_output(
        folder, lambda _: (folder / OUTPUT_MARK).exists(), "holds other files; choose another --out", is_folder=True
    )
    files = OwnFiles(folder, folder / OUTPUT_MARK)
    paths = [folder / name for name in picture_names(sample.name for sample in data)]
    files.check(paths, (sample.path for sample in data if sample.path))

    def draw(pair: tuple[Sample, Path]) -> bool:
        sample, path = pair
        try:
            with files.writing(path) as draft:
                save_image(draft, draw_labels(sample.image(), sample, data.classes))
        except RcnnError as error:
            say(f"Not drawn: {error}")
            return False
        return True

    with files.working():
        drawn = sum(Machine().map(draw, list(zip(data, paths, strict=True)), "drawing"))
    say(f"Drew the labels of {image_count(drawn)} in {folder}.")
