import re
from dataclasses import replace

import numpy as np
import pytest
import torch

import classic_rcnn as rcnn
from classic_rcnn.boxes import area, clip, decode, iou
from classic_rcnn.model.build import build_trained
from classic_rcnn.model.heads import Linear
from classic_rcnn.model.own_parts import NO_OWN_PARTS
from classic_rcnn.proposals.modes import MODES
from classic_rcnn.proposals.native import first_hierarchy, hierarchies
from classic_rcnn.recipe.presets import SEARCH_AND_RIDGE
from classic_rcnn.report.explain.merging import moments_of, region_boxes, regions_after
from classic_rcnn.report.explain.page import write_explanation
from classic_rcnn.report.explain.pictures import WHITE, Picture
from classic_rcnn.report.explain.trace import follow

STEPS = {
    "paper": "search proposals warps features scores candidates suppression",
    "canny": "search proposals warps features scores candidates suppression snapping",
    "tiled": "tiles search proposals map pooling scores rescoring candidates suppression voting",
    "fast-rcnn": "search proposals map pooling scores candidates suppression",
    "modern": "map localiser proposals pooling scores rescoring candidates suppression guesses",
    "faster-rcnn": "map rpn proposals pooling scores candidates suppression",
}


def changed(detector, settings, **fields):
    """The detector with other settings, classes or weights, and its model built anew."""
    new = replace(detector, recipe=detector.recipe.override(settings), **fields)
    notes, device = detector.model.network.notes, detector.model.device
    return replace(new, model=build_trained(new.recipe, len(new.classes), new.weights, notes, device, NO_OWN_PARTS))


@pytest.fixture(scope="module")
def detectors(tiny_detector, tiny_successor, tiny_modern, make_blobs):
    def train(preset, settings):
        return rcnn.train(make_blobs(4), rcnn.Recipe.preset(preset, settings), device="cpu")

    unrefined = {name: array for name, array in tiny_detector.weights.items() if not name.startswith("regressors.")}
    return {
        "paper": tiny_detector,
        "canny": changed(tiny_detector, {"refinement": "canny", "proposals.engine": "opencv"}, weights=unrefined),
        "tiled": train("modern", SEARCH_AND_RIDGE | tiny_modern | {"pooling.zoom": 1.0}),
        "modern": train("modern", tiny_modern),
        "fast-rcnn": train("fast-rcnn", tiny_successor),
        "faster-rcnn": train("faster-rcnn", tiny_successor | {"roi.pooling": "align"}),
    }


@pytest.fixture(scope="module")
def image(make_blobs):
    return make_blobs(1, seed=7)[0].image()


@pytest.fixture
def write(tmp_path):
    def page(detector, image, min_score=None, title="photo.jpg"):
        write_explanation(tmp_path / "page.html", follow(detector, image, min_score), title=title, model="a model")
        return tmp_path / "page.html"

    return page


def steps_in(path):
    return re.findall(r'class="card step" id="(\w+)"', path.read_text(encoding="utf-8"))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["paper", "tiled", "fast-rcnn", "faster-rcnn"])
def test_a_model_on_cuda_is_explained_in_the_same_steps(kind, detectors, image, write, tmp_path):
    detectors[kind].save(tmp_path / "model")
    on_card = rcnn.Detector.load(tmp_path / "model", device="cuda")
    assert steps_in(write(on_card, image, 0)) == [*STEPS[kind].split(), "detections"]


@pytest.mark.parametrize("kind", STEPS)
def test_the_page_has_the_models_steps_and_its_detections(kind, detectors, image, write, open_page):
    detector = detectors[kind]
    least = detector.detect(image, min_score=0).scores[:4].min()
    found, path = detector.detect(image, min_score=least), write(detector, image, least)
    assert steps_in(path) == [*STEPS[kind].split(), "detections"]

    page = open_page(path)
    assert [row.split("\t")[1:] for row in page.locator("tr.found").all_inner_texts()] == [
        [detector.classes[label], f"{score:.3f}", ", ".join(str(round(side)) for side in box)]
        for label, score, box in zip(found.labels, found.scores, found.boxes.tolist(), strict=True)
    ]
    text = page.inner_text("main")
    assert ("does not take this step" in text) == (detector.recipe.features.method != "warp")
    assert ("come from OpenCV" in text) == (kind == "canny") == ("no box regression" in text)
    assert ("linear SVM" in text) == (detector.recipe.classifier == "svm")


@pytest.mark.parametrize("kind", STEPS)
def test_the_trace_accounts_for_every_box(kind, detectors, image):
    detector = detectors[kind]
    trace, found = follow(detector, image), detector.detect(image, min_score=0)
    for name in ("boxes", "scores", "labels"):
        np.testing.assert_array_equal(getattr(trace.final, name), getattr(found, name))
    # All the candidates are scored, as the model does it, since torch's last bit depends on a row's place.
    rescored = trace.scores(trace.candidates.scores, trace.candidates.labels)[trace.kept]
    is_lowered = (found.scores < rescored) & (kind == "modern")  # as second guesses
    np.testing.assert_allclose(rescored[~is_lowered], found.scores[~is_lowered], rtol=1e-12)

    # Each candidate survives, or exactly one survivor, which scores no less, removes it.
    removals = [trace.removed_by(rank) for rank in range(len(found))]
    assert len(found) + sum(len(removed) for removed, _ in removals) == (area(trace.candidates.boxes) > 0).sum()
    assert all((removed.scores <= trace.survivors.scores[n]).all() for n, (removed, _) in enumerate(removals))

    in_view, followed = trace.in_view, trace.followed
    np.testing.assert_array_equal(
        in_view.candidates.boxes[followed.candidate].numpy() + in_view.view.origin, trace.survivors.boxes[0]
    )
    assert in_view.scored.margins[followed.scored, followed.label] == trace.survivors.scores[0]


def test_a_rescored_box_is_traced_to_its_proposal(detectors, image):
    trace = follow(detectors["tiled"], image)
    in_view, row = trace.in_view, [trace.followed.proposal]
    boxes, margins = (column[row] for column in in_view.first)
    features = trace.detector.model.features([in_view.input], in_view.maps, [torch.from_numpy(boxes)])
    offsets = Linear.from_arrays(trace.detector.weights, "regressors")(features.for_refiner).view(-1, 4).numpy()
    moved = clip(decode(boxes, offsets[[margins.argmax()]]), *in_view.view.size)
    assert iou(moved, in_view.scored.boxes[[trace.followed.scored]]).item() == pytest.approx(1, abs=1e-3)


def test_the_pictured_regions_are_those_of_the_search(image):
    segments, order = first_hierarchy(image, MODES["fast"])
    count = len(order) + 1
    searched = hierarchies(image, MODES["fast"])[0]
    np.testing.assert_array_equal(region_boxes(moments_of(segments, order)[0]), searched[:count])
    for step, (kept, _) in enumerate(order):
        owner = regions_after(order[: step + 1], count)
        np.testing.assert_array_equal(region_boxes(owner[segments])[owner[kept]], searched[count + step])


def test_boxes_are_placed_within_a_close_up():
    box = np.array([[3900, 100, 4000, 160]], np.float32)
    picture = Picture.around(np.zeros((3000, 4000, 3), np.uint8), box).boxed(box, WHITE)
    assert picture.window == (3870, 81, 4000, 179)
    assert picture.outlines[0].place == pytest.approx((3000 / 130, 1900 / 98, 10000 / 130, 6000 / 98), abs=0.01)


@pytest.mark.parametrize("kind", ["paper", "tiled", "fast-rcnn"])
def test_an_image_too_small_for_any_proposal(kind, detectors, image, write):
    path = write(changed(detectors[kind], {"proposals.min_size": 10}), image[:8, :8])
    assert steps_in(path)[-2:] == ["proposals", "detections"]
    assert "No proposals" in path.read_text(encoding="utf-8")


def test_an_image_with_no_candidates(detectors, image, write):
    path = write(changed(detectors["tiled"], {"nms.min_margin": 1e6}), image)
    assert steps_in(path)[-2:] == ["candidates", "detections"]
    assert "Here there are none" in path.read_text(encoding="utf-8")


def test_a_flat_strip_with_no_detections(tiny_detector, write, open_page):
    page = open_page(write(tiny_detector, np.full((20, 2000, 3), 90, np.uint8), min_score=1))
    assert "nothing is reported" in page.inner_text("#detections")
    assert "1 segment " in page.inner_text("#search")


def test_many_classes_whose_names_stay_text(tiny_detector, image, write, open_page):
    names = ['"><script>alert(1)</script>' + "x" * 200, "红细胞", *(f"<i>{n}" for n in range(198))]
    heads = ("classifier.weights", "classifier.bias", "regressors.weights", "regressors.bias", "calibration")
    weights = tiny_detector.weights | {name: np.concatenate([tiny_detector.weights[name]] * 100) for name in heads}
    weights["classifier.bias"][2:] -= 5
    weights["classifier.bias"][-1] = -np.inf  # a class that had no examples
    page = open_page(write(changed(tiny_detector, {}, classes=names, weights=weights), image, title="<b>图.jpg"))
    assert page.inner_text("h1") == "<b>图.jpg"
    assert set(page.locator("tr.found .name").all_inner_texts()) == set(names[:2])
    assert any(names[0] in picture.get_attribute("alt") for picture in page.locator("#scores img").all())
