import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

import classic_rcnn as rcnn
from classic_rcnn.cli.main import app
from classic_rcnn.data.export import export_labels
from classic_rcnn.data.resizing import in_whole_cells, input_size, resized, smoothly_resized
from classic_rcnn.data.tiles import View, views_of
from classic_rcnn.model import localiser_parts
from classic_rcnn.model.onnx.merging import merged
from classic_rcnn.model.onnx.resizing import ByShorterSide, InWholeCells

#: Faster R-CNN with the other choice of each part, and with voting.
OTHER_PARTS = {"roi.pooling": "align", "classifier": "svm", "refinement": "ridge", "nms.vote_iou": 0.5}


def command(*arguments):
    app(list(map(str, arguments)), standalone_mode=False)


@pytest.fixture(scope="module")
def exports(make_blobs, random_weights, tiny_successor, tmp_path_factory):
    """Gives a small detector of each kind, with its ONNX file. Each is made once."""
    modern = {"features.backbone": "test_vit", "features.weights": random_weights("test_vit"), "pooling.size": 112}
    modern |= {"pooling.channels": 24, "proposals.limit": 20, "svm.c": 0.01, "svm.passes": 1}
    modern |= {"localiser.iterations": 30, "localiser.batch": 1, "localiser.rate": 0.003}
    recipes = {
        "modern": ("modern", modern),
        "faster-rcnn": ("faster-rcnn", tiny_successor),
        "other parts": ("faster-rcnn", tiny_successor | OTHER_PARTS),
    }
    folder, made = tmp_path_factory.mktemp("onnx"), {}

    def export(name):
        if name not in made:
            preset, settings = recipes[name]
            recipe = rcnn.Recipe.preset(preset, settings | {"features.precision": "fp32"})
            detector = rcnn.train(make_blobs(4), recipe, device="cpu")
            made[name] = detector.with_settings(min_score={"square": 0.01, "disc": 0.35})
            made[name].save(folder / name)
            command("export", "--model", folder / name, "--out", folder / f"{name}.onnx")
        return made[name], folder / f"{name}.onnx"

    return export


@pytest.fixture
def file(exports):
    return exports("modern")[1]


@pytest.fixture(scope="module")
def image(make_blobs):
    return make_blobs(1, seed=5)[0].image()


def share_matched(expected, found, least_iou=0.95, tolerance=0.02):
    """Of the larger set. Rounding can tip a tie in NMS, so a few weak detections may differ."""
    alike = (rcnn.box_iou(expected.boxes, found.boxes) > least_iou) & (expected.labels[:, None] == found.labels)
    alike &= np.abs(expected.scores[:, None] - found.scores) < tolerance
    return alike.any(axis=1).sum() / max(len(expected), len(found))


def run_alone(session, image, **settings):
    settings = {name: np.array(value, np.float32) for name, value in settings.items()}
    return rcnn.Detections(*session.run(None, {"image": np.ascontiguousarray(image), **settings}))


@pytest.mark.parametrize("size", [(640, 480), (301, 997), (128, 96), (112, 112), (9, 5), (1, 1), (1500, 1100)])
def test_the_graph_resizes_as_opencv_does(size):
    image = np.random.default_rng(0).integers(256, size=(size[1], size[0], 3), dtype=np.uint8)
    expected = {
        InWholeCells(112, 14, 28): smoothly_resized(image, in_whole_cells(size, 112, 14, 28), 112),
        ByShorterSide(240): resized(image, input_size(size, 240)),
    }
    for rule, pixels in expected.items():
        found = rule(torch.from_numpy(image), torch.tensor(size, dtype=torch.float64)).numpy()
        assert found.shape == pixels.shape
        assert np.abs(found.astype(int) - pixels).max() <= 1


@pytest.mark.parametrize("name", ["modern", "faster-rcnn", "other parts"])
def test_onnx_runtime_alone_finds_what_torch_finds_in_any_size(name, exports, image):
    detector, path = exports(name)
    onnx.checker.check_model(path)
    session = onnxruntime.InferenceSession(path)
    assert [(one.name, one.shape) for one in session.get_inputs()] == [("image", ["height", "width", 3])]
    assert [one.name for one in session.get_outputs()] == ["boxes", "scores", "labels"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["square", "disc"]

    for pixels in (image, image.transpose(1, 0, 2), np.tile(image, (3, 4, 1)), image[30:50, 10:40]):
        found = run_alone(session, pixels, min_score=0)
        assert share_matched(detector.detect(pixels, min_score=0), found) >= 0.8
        assert (np.diff(found.scores) <= 0).all()
    for height, width in [(1, 1), (2, 700), (700, 2)]:
        boxes = run_alone(session, np.full((height, width, 3), 90, np.uint8), min_score=0).boxes
        assert ((boxes >= 0) & (boxes <= [width, height] * 2)).all()
    assert run_alone(session, image, min_score=1.5).boxes.shape == (0, 4)


def test_the_thresholds_default_to_the_models_and_can_be_given(exports, image):
    detector, path = exports("faster-rcnn")
    session = onnxruntime.InferenceSession(path)
    every, own = run_alone(session, image, min_score=0), run_alone(session, image)
    assert np.array_equal(own.boxes, every.above(np.array([0.01, 0.35])).boxes)
    assert len(every.above(0.35)) < len(own) < len(every.above(0.01))
    assert np.array_equal(run_alone(session, image, min_score=0.35).boxes, every.above(0.35).boxes)
    crowded = run_alone(session, image, min_score=0, nms_iou=0.8)
    assert len(crowded) > len(every)
    assert share_matched(detector.with_settings(nms_iou=0.8).detect(image, min_score=0), crowded) >= 0.8


def test_an_image_with_no_proposals_gives_no_boxes(exports, image, tmp_path):
    detector = exports("faster-rcnn")[0]
    replace(detector, recipe=detector.recipe.override({"proposals.min_size": 5000})).export(tmp_path / "m.onnx")
    assert rcnn.Detector.load(tmp_path / "m.onnx").detect(image, min_score=0).boxes.shape == (0, 4)


def test_a_loaded_file_is_a_detector_whose_settings_can_be_saved(exports, image, tmp_path):
    detector, path = exports("faster-rcnn")
    loaded = rcnn.Detector.load(path)
    assert isinstance(loaded, rcnn.Detector)
    for name in ("classes", "min_score", "trained_on", "depth", "recipe"):
        assert getattr(loaded, name) == getattr(detector, name)
    found = loaded.detect(image)
    assert share_matched(detector.detect(image), found) >= 0.8
    assert (found.draw().size, found.scores.dtype, set(found.names) <= {"square", "disc"}) == ((128, 96), float, True)
    flipped, again = loaded.detect_many([image[::-1], image], jobs=2)
    assert np.array_equal(again.boxes, found.boxes)
    assert not np.array_equal(flipped.boxes, found.boxes)

    tuned = loaded.with_settings(min_score={"disc": 0.1}, nms_iou=0.8)
    tuned.save(tmp_path / "tuned.onnx")
    saved = run_alone(onnxruntime.InferenceSession(tmp_path / "tuned.onnx"), image)
    assert np.array_equal(saved.boxes, tuned.detect(image).boxes)
    assert len(saved) > len(found)


def test_tiles_find_what_they_find_in_torch(exports, image):
    detector, path = exports("modern")
    recipe, mosaic = (
        detector.recipe.override({"pooling.zoom": 0.875, "pooling.overlap": 0.5}),
        np.tile(image, (2, 2, 1)),
    )
    assert len(views_of(256, 192, recipe)) > 4
    expected, found = (replace(one, recipe=recipe).detect(mosaic, 0) for one in (detector, rcnn.Detector.load(path)))
    assert share_matched(expected[:8], found[:8]) >= 0.85
    assert share_matched(expected[:8], rcnn.Detector.load(path).detect(mosaic, 0)[:8]) < 0.5


@pytest.mark.parametrize(("sharing", "scores"), [([[0], [1]], [0.9, 0.04]), ([[0, 1], [0, 1]], [0.9, 0.8])])
def test_tiles_that_disagree_on_a_class_leave_a_second_guess(sharing, scores, file):
    loaded = rcnn.Detector.load(file)
    metadata = loaded.model.metadata
    metadata.sharing, metadata.second_guess_scores = sharing, [0.05, 0.04]
    views = [View((0, 0, 100, 100), (0, 0, 60, 0)), View((40, 0, 140, 100), (60, 0, 0, 0))]
    left = rcnn.Detections(np.float32([[60, 10, 80, 30], [90, 50, 100, 70]]), np.array([0.9, 0.9]), np.array([0, 0]))
    right = rcnn.Detections(np.float32([[20, 10, 40, 30]] * 2), np.array([0.8, 0.7]), np.array([1, 0]))
    found = merged(views, [left, right], loaded.recipe.nms, metadata)
    assert (found.boxes.tolist(), found.labels.tolist()) == ([[60, 10, 80, 30]] * 2, [0, 1])
    assert found.scores.tolist() == scores


def test_int8_changes_only_the_backbone_and_finds_much_the_same(exports, image, tmp_path):
    detector, path = exports("modern")
    command("export", "--model", path.with_suffix(""), "--out", tmp_path / "m.onnx", "--int8")
    kinds = [node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node]
    linear = [layer for layer in detector.model.backbone.modules() if isinstance(layer, torch.nn.Linear)]
    assert kinds.count("MatMulInteger") == len(linear)
    found = rcnn.Detector.load(tmp_path / "m.onnx").detect(image, 0)
    assert share_matched(detector.detect(image, 0)[:2], found[:2], least_iou=0.85, tolerance=0.1) == 1
    with pytest.raises(rcnn.RcnnError, match=r"c\.onnx: int8 is for a transformer"):
        exports("faster-rcnn")[0].export(tmp_path / "c.onnx", int8=True)
    with pytest.raises(rcnn.RcnnError, match="int8 is for an ONNX file"):
        detector.export(tmp_path / "folder", int8=True)


def test_detect_and_evaluate_load_no_torch(file, make_blobs, tmp_path):
    data = export_labels(make_blobs(2), "voc", tmp_path / "data")
    Image.fromarray(make_blobs(1)[0].image()).save(photo := tmp_path / "photo.jpg")
    program = """
import sys
from classic_rcnn.cli.main import app
model, photo, data, out = sys.argv[1:]
app(["detect", photo, "--model", model, "--out", out, "--min-score", "0"], standalone_mode=False)
app(["evaluate", data, "--model", model], standalone_mode=False)
print(sorted({"torch", "timm", "numba", "sklearn", "scipy", "matplotlib", "onnx"} & set(sys.modules)))
"""
    arguments = [sys.executable, "-c", program, file, photo, data, tmp_path / "out"]
    out = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
    assert out.splitlines()[-1] == "[]"
    assert "COCO %: AP " in out
    assert (tmp_path / "out/drawn/photo.jpg").is_file()


def test_what_a_file_cannot_do_is_said(file, image, tmp_path):
    loaded, box = rcnn.Detector.load(file), [[0, 0, 9, 9]]
    wishes = {
        "cannot give features": lambda: loaded.features(image, box),
        "cannot score proposals=": lambda: loaded.detect(image, proposals=box),
        "cannot be explained": lambda: rcnn.explain(image, tmp_path / "page.html", model=file),
        "cannot become a folder": lambda: loaded.save(tmp_path / "folder"),
        "cannot be made int8": lambda: loaded.export(tmp_path / "m.onnx", int8=True),
        "takes no precision=": lambda: rcnn.Detector.load(file, precision="bf16"),
        "auto or cpu": lambda: rcnn.Detector.load(file, device="cuda"),
    }
    for words, wish in wishes.items():
        with pytest.raises(rcnn.RcnnError, match=rf"modern\.onnx: .*{words}"):
            wish()
    assert list(tmp_path.iterdir()) == []


def test_a_model_that_is_not_all_network_is_refused_with_a_way_out(exports, image, tmp_path):
    detector = exports("modern")[0]
    replace(detector, recipe=detector.recipe.override({"proposals.engine": "native"})).save(tmp_path / "searches")
    with pytest.raises(rcnn.RcnnError, match=r"m\.onnx: .*selective search.*as a folder"):
        command("export", "--model", tmp_path / "searches", "--out", tmp_path / "m.onnx")
    with pytest.raises(rcnn.RcnnError, match=r"Canny.*as a folder"):
        replace(detector, recipe=detector.recipe.override({"refinement": "canny"})).export(tmp_path / "m.onnx")

    def proposer(pixels):
        return [[10, 10, 50, 50]]

    own = rcnn.Detector.load(exports("modern")[1].with_suffix(""), device="cpu", proposer=proposer)
    own.export(tmp_path / "own")
    with pytest.raises(rcnn.RcnnError, match=r"proposer of its maker's own.*as a folder"):
        command("export", "--model", tmp_path / "own", "--out", tmp_path / "m.onnx")
    again = rcnn.Detector.load(tmp_path / "own", device="cpu", proposer=proposer)
    assert np.array_equal(again.detect(image, 0).scores, own.detect(image, 0).scores)
    assert not (tmp_path / "m.onnx").exists()


def test_a_size_that_would_be_fixed_in_the_graph_stops_the_export(exports, tmp_path, monkeypatch):
    def fixed(located, boxes, quality):
        return torch.zeros((int(boxes.shape[0]), 2))

    fixed = type(fixed)(fixed.__code__, vars(localiser_parts))  # as if it were written in that module
    monkeypatch.setattr(localiser_parts, "log_priors", fixed)
    with pytest.raises(rcnn.RcnnError, match=r"could not be made into an ONNX graph.*a Python value of a tensor"):
        exports("modern")[0].export(tmp_path / "m.onnx")


def test_only_our_own_file_is_written_over(file, tmp_path):
    model, loaded = onnx.load(file), rcnn.Detector.load(file)
    model.producer_name = "pytorch"
    for content in (model.SerializeToString(), b"notes on classic_rcnn"):
        (tmp_path / "m.onnx").write_bytes(content)
        with pytest.raises(rcnn.RcnnError, match=r"m\.onnx: was not written by rcnn export"):
            command("export", "--model", file.with_suffix(""), "--out", tmp_path / "m.onnx")
        assert (tmp_path / "m.onnx").read_bytes() == content
    loaded.save(tmp_path / "ours.onnx")
    command("export", "--model", file, "--out", tmp_path / "ours.onnx", "--min-score", 0.7)
    assert rcnn.Detector.load(tmp_path / "ours.onnx").min_score == 0.7


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"classic_rcnn_onnx": None}, "not written by rcnn export"),
        ({"classic_rcnn_onnx": "99"}, "format 99.*upgrade"),
        ({"recipe": None}, "damaged.*recipe"),
        ({"depth": "{"}, "damaged"),
        ({"classes": '["square", "disc", "ring"]'}, "damaged.*3 classes"),
    ],
)
def test_faults_in_the_metadata_are_named(changes, words, file, tmp_path):
    model = onnx.load(file)
    entries = {entry.key: entry.value for entry in model.metadata_props} | changes
    onnx.helper.set_model_props(model, {key: value for key, value in entries.items() if value})
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(rcnn.RcnnError, match=rf"m\.onnx: .*{words}"):
        rcnn.Detector.load(tmp_path / "m.onnx")


def test_a_missing_or_damaged_file_and_a_missing_extra_are_named(exports, file, tmp_path, monkeypatch):
    with pytest.raises(rcnn.RcnnError, match=r"m\.onnx: no such file"):
        rcnn.Detector.load(tmp_path / "m.onnx")
    for content in (b"", b"<html>", file.read_bytes()[:100_000]):
        (tmp_path / "m.onnx").write_bytes(content)
        with pytest.raises(rcnn.RcnnError, match=r"m\.onnx: damaged, or not an ONNX file"):
            rcnn.Detector.load(tmp_path / "m.onnx")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    for use in (rcnn.Detector.load, exports("modern")[0].export):
        with pytest.raises(rcnn.RcnnError, match=r"needs onnxruntime.*\.\[onnx\]"):
            use(file)
