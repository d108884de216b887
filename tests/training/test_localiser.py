import numpy as np
import pytest
import torch

from classic_rcnn import Dataset, Recipe, box_iou
from classic_rcnn.data.views import Truth
from classic_rcnn.model.localiser import Localiser, Located, cell_centres
from classic_rcnn.ops.seeding import seeded
from classic_rcnn.training import finetuning, localising
from classic_rcnn.training.augmenting import Lesson, augmented
from classic_rcnn.training.folds import folds_of
from classic_rcnn.training.localiser_descent import Descent
from classic_rcnn.training.localiser_loss import assign_cells, image_loss, overlaps
from classic_rcnn.training.muon import Muon, orthogonal
from classic_rcnn.training.state import Training

NONE = np.zeros((0, 4), np.float32), np.zeros(0, np.int64)


def lesson(box=(28, 14, 70, 56)):
    """A white square, which the map's first channel marks too."""
    pixels, cells = np.full((84, 112, 3), 115, np.uint8), torch.zeros(6, 8, 4)
    pixels[box[1] : box[3], box[0] : box[2]] = 255
    cells[box[1] // 14 : box[3] // 14, box[0] // 14 : box[2] // 14, 0] = 1
    return Lesson(cells, pixels, Truth(np.array([box], np.float32), np.array([1]), *NONE))


class View:
    truth = lesson().truth


def descent(iterations):
    with seeded(0):
        localiser = Localiser(4, 2)
    hidden = [localiser.enlarge.weight]
    rest = [parameter for parameter in localiser.parameters() if parameter is not hidden[0]]
    optimisers = [Muon(hidden, 0.003, 0.05), torch.optim.AdamW(rest, 0.003, fused=True)]
    return Descent(localiser, optimisers, [View()], lambda _: lesson(), iterations, batch=2)


@pytest.mark.parametrize("seed", range(6))
def test_the_map_the_pixels_and_the_boxes_move_together(seed):
    cells, pixels, truth = augmented(lesson(), np.random.default_rng(seed))
    ys, xs = np.nonzero(pixels.mean(axis=2) > (pixels.mean(axis=2).max() + 115) / 2)
    assert truth.boxes[0].tolist() == pytest.approx([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], abs=1)
    weights = cells[..., 0].numpy()
    middle = [14 * np.average(axis + 0.5, weights=weights) for axis in np.indices(weights.shape)[::-1]]
    assert middle == pytest.approx(truth.boxes.view(2, 2).mean(dim=0).tolist(), abs=2)


def test_generalised_iou_by_hand():
    first, second = torch.tensor([[0.0, 0, 2, 2]] * 2), torch.tensor([[1.0, 1, 3, 3], [4, 0, 6, 2]])
    assert torch.stack(overlaps(first, second)).numpy() == pytest.approx(
        np.array([[1 / 7, 0], [1 / 7 - 2 / 9, -1 / 3]])
    )


def test_each_object_gets_cells_inside_it_however_small_and_no_cell_serves_two():
    edges = torch.zeros(1, 12, 16)
    middles = cell_centres(edges)
    located = Located(edges, torch.hstack([middles - 10, middles + 10]), None, None)
    objects = torch.tensor([[7.0, 7, 77, 77], [30, 30, 58, 58], [97, 6, 99, 8]])
    cells, owners, merits = assign_cells(located, objects)
    assert len(cells.unique()) == len(cells)
    assert set(owners.tolist()) == {0, 1, 2}
    assert owners.bincount().max() == 9
    assert ((middles[cells] > objects[owners, :2] - 4) & (middles[cells] < objects[owners, 2:] + 4)).all()
    assert merits[owners == 1].max() == pytest.approx(20**2 / 28**2, abs=1e-4)


def test_an_ignored_region_costs_nothing_and_background_does():
    localiser, (cells, pixels, _) = Localiser(4, 2), lesson()
    [located] = localiser(cells[None], torch.from_numpy(pixels)[None])
    located, nothing = located._replace(boxes=torch.tensor([[0.0, 0, 112, 84]] * 192)), list(map(torch.tensor, NONE))
    crowd, empty = (Truth(*nothing, *ignored) for ignored in ([located.boxes[:1], torch.tensor([0])], nothing))
    assert image_loss(localiser, located, crowd, np.random.default_rng(0)) == 0
    assert image_loss(localiser, located, empty, np.random.default_rng(0)) > 0


def test_it_learns_to_find_name_and_tighten_a_square():
    list((learning := descent(40)).run(jobs=1))
    localiser, (cells, pixels, truth) = learning.localiser, lesson()
    with torch.no_grad():
        [located] = localiser(cells[None], torch.from_numpy(pixels)[None])
        loose = torch.tensor([[23.0, 18, 74, 61]])
        moved = localiser.moved(localiser.describe(located.edges, loose), loose)
    best = located.objectness.argmax()
    assert box_iou(located.boxes[best, None], truth.boxes) > 0.7
    assert located.classes[best].argmax() == 1
    assert box_iou(moved, truth.boxes) > box_iou(loose, truth.boxes)


def test_a_restored_descent_goes_on_exactly_whatever_the_jobs():
    whole, stopped, resumed = descent(4), descent(4), descent(4)
    list(whole.run(jobs=1))
    steps = stopped.run(jobs=2)
    assert [next(steps), next(steps)] == whole.losses[:2]
    steps.close()
    resumed.restore(stopped.checkpoint())
    list(resumed.run(jobs=2))
    assert all(map(torch.equal, whole.localiser.parameters(), resumed.localiser.parameters()))


@pytest.mark.parametrize("shape", [(5, 9), (9, 5)])
def test_muons_step_keeps_the_directions_and_evens_out_their_lengths(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    assert orthogonal(matrix).numpy() == pytest.approx((left @ right).numpy(), abs=1e-3)


@pytest.fixture
def training(make_blobs, tiny_modern):
    recipe = Recipe.preset("modern", tiny_modern | {"localiser.iterations": 6})
    return lambda count=3: Training(make_blobs(count), recipe, torch.device("cpu"))


def test_each_folds_localiser_never_sees_its_fold_and_the_last_sees_all(training, monkeypatch):
    seen, run = [], Descent.run
    monkeypatch.setattr(Descent, "run", lambda own, jobs: seen.append({v.number for v in own.views}) or run(own, jobs))
    localising.tune(three := training())
    folds = folds_of(three)[0]
    assert seen == [*(set(np.flatnonzero(folds != fold)) for fold in range(3)), {0, 1, 2}]


def test_many_images_give_up_only_a_fifth_and_only_once(training):
    fold_of_view, used = folds_of(training(50))
    assert ((fold_of_view == 0).sum(), used) == (10, 1)


def test_tuning_goes_on_from_a_checkpoint_in_a_later_round(training, monkeypatch, capsys):
    monkeypatch.setattr(finetuning, "CHECKPOINT_EVERY", 0)
    whole, resumed, checkpoints = training(), training(), []
    whole.write_checkpoint = lambda arrays: checkpoints.append({name: array.copy() for name, array in arrays.items()})
    expected = localising.tune(whole)
    resumed.read_checkpoint = lambda: checkpoints[5]
    result = localising.tune(resumed)
    assert "goes on from iteration 2" in capsys.readouterr().err
    assert all(np.array_equal(result[name], expected[name]) for name in expected)


def test_the_one_fold_has_each_class_that_can_spare_an_image(make_blobs, tiny_modern):
    blobs, names = make_blobs(45), ["lone", "car", "car", "bike", "bike", "bus", "bus", *["raccoon"] * 38]
    data = Dataset.from_arrays([s.image() for s in blobs], [s.boxes[:1] for s in blobs], [[name] for name in names])
    fold_of_view, _ = folds_of(Training(data, Recipe.preset("modern", tiny_modern), torch.device("cpu")))
    assert set(np.array(names)[fold_of_view == 0]) == set(names) - {"lone"}
    assert set(np.array(names)[fold_of_view != 0]) == set(names)


def test_every_tile_of_a_lone_image_is_left_out_once(make_blobs, tiny_modern):
    recipe = Recipe.preset("modern", tiny_modern | {"pooling.zoom": 6.0, "pooling.overlap": 0.25})
    fold_of_view, used = folds_of(Training(make_blobs(1), recipe, torch.device("cpu")))
    assert len(fold_of_view) > 40
    assert set(fold_of_view) == set(range(used))
