import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from skimage.measure import points_in_poly
from torchvision.ops import box_iou
from torchvision.transforms.v2 import functional as TF

from torchface import SAMPLE, read_image
from torchface.errors import InputError
from torchface.models.contours import ContourLocalizer
from torchface.models.contours.outlines import MEAN_FACE, MOUTH, start_curves
from torchface.models.contours.pictures import draw_contours, draw_trace
from torchface.models.contours.pulses import PULSES, pulse_network
from torchface.models.contours.result import fill_polygons
from torchface.models.results import Faces
from torchface.nn.affine import transform
from torchface.points import ALL_70, CORE_13, indices

MEAN = torch.tensor(MEAN_FACE)
# Model-labelled places in `portrait`: the eyes, the nose tip and the chin; and the mouth's box.
PLACES = torch.tensor([[93.5, 91.0], [136.5, 93.5], [114.0, 117.0], [112.0, 165.0]])
LIPS = torch.tensor([[91.0, 128.0, 136.0, 145.0]])


@pytest.fixture(scope="module")
def portrait():
    return read_image(SAMPLE)[:, 10:230, 110:340]


def as_faces(points, names=ALL_70, image_index=None):
    count, ones = len(points), torch.ones(points.shape[:2])
    index = torch.zeros(count).long() if image_index is None else torch.tensor(image_index)
    return Faces(torch.zeros(count, 4), torch.ones(count), torch.zeros(count), index, points, ones, ones > 0, names)


def landmarks():
    return (MEAN * 43 + torch.tensor([114.5, 92]))[None]


def assert_outlines(contours, scale=1.0, shift=0.0):
    """Within the benchmark's tolerances of `PLACES`, once the picture's `scale` and `shift` are undone."""
    curves, nose = (((part[0].cpu() - shift + 0.5) / scale - 0.5) for part in (contours.polygons(), contours.nose_tip))
    low, high = curves.aminmax(dim=1)
    assert contours.found.all()
    assert ((low + high)[2:] / 2 - PLACES[:2]).norm(dim=1).max() < 0.15 * 43
    assert (nose - PLACES[2]).norm() < 0.2 * 43
    assert (curves[0] - PLACES[3]).norm(dim=1).min() < 0.25 * 43
    assert box_iou(torch.cat([low[1], high[1]])[None], LIPS) > 0.4
    assert points_in_poly(curves[1:].flatten(0, 1).numpy(), curves[0].numpy()).all()


def test_a_portrait_with_no_model(portrait, device):
    assert_outlines(ContourLocalizer().to(device)(portrait.to(device)))


def test_results_are_in_each_input_s_pixels(portrait):
    large, wide = TF.resize(portrait, [660, 690]), TF.pad(portrait, [130, 0, 10, 0], padding_mode="edge")
    found = ContourLocalizer()([large, wide, TF.rgb_to_grayscale(portrait) / 255, portrait // 4])
    assert found.image_index.tolist() == [0, 1, 2, 3]
    assert_outlines(found[0], scale=3)
    assert_outlines(found[1], shift=torch.tensor([130, 0]))
    assert_outlines(found[2])
    assert_outlines(found[3])


def test_a_row_does_not_depend_on_its_batch(portrait):
    images = [torch.rand(3, 40, 50).mul(255).byte()] * 17 + [portrait]
    found, alone = ContourLocalizer()(images)[17], ContourLocalizer()(portrait)
    torch.testing.assert_close(found.polygons(), alone.polygons(), atol=0.05, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_no_face_is_found_in_blank_noisy_or_tiny_images(dtype):
    ramp = torch.linspace(0, 1, 200).expand(1, 200, 200)
    images = [torch.zeros(3, 90, 70), torch.ones(1, 300, 300), torch.rand(1, 256, 256), ramp, torch.rand(3, 1, 1)]
    found = ContourLocalizer().to(dtype)([image.to(dtype) for image in images])
    assert not found.found.any()
    assert found.polygons().isfinite().all()
    assert not found.masks(20, 20).any()


def test_no_images_and_no_faces(portrait):
    localizer = ContourLocalizer()
    for found in (
        localizer([]),
        localizer(portrait[None][:0]),
        localizer(portrait, as_faces(landmarks()[:0]), trace=True),
    ):
        assert found.polygons().shape == (0, 4, 48, 2)
        assert found.masks(4, 5).shape == (0, 4, 4, 5)


def test_pulses_are_chosen_or_fixed(portrait):
    chosen = ContourLocalizer()(portrait)
    fixed = ContourLocalizer(face_pulse=2, nose_pulse=12, feature_pulse=3)(portrait)
    assert fixed.pulse_numbers.tolist() == [[2, 3, 3, 3, 12]]
    assert len(chosen.pulse_numbers.unique()) > 1
    assert ((fixed.polygons() - chosen.polygons())[:, :2].abs().amax((2, 3)) > 0.05).all()
    assert fixed.nose_tip[0, 1] > chosen.nose_tip[0, 1]


def test_the_template_shrinks_each_eye_snake_to_the_eye(portrait):
    with_it, without = (ContourLocalizer(template=on)(portrait).masks(220, 230).sum((2, 3)) for on in (True, False))
    assert (with_it[0, 2:] < without[0, 2:] / 2).all()


def test_the_trace_is_the_network_s_pulses_and_the_snakes_course(portrait):
    found = ContourLocalizer()(portrait, trace=True)
    assert torch.equal(found.pulses, pulse_network()(found.stimulus[:, None], PULSES).bool())
    assert ((found.evolution[0, 0, 0] - 127.5).abs().amax(1) > 125).all(), "the face snake starts on the border"
    torch.testing.assert_close(
        transform(found.matrix, found.evolution[:, -1].flatten(1, 2)), found.polygons().flatten(1, 2)
    )
    assert draw_trace(found).shape == (3, 3 * 258 + 2, 6 * 258 + 2)


def test_guided_at_any_roll_and_for_every_face(portrait, device):
    points = landmarks()
    turned = torch.stack([points[..., 1], 229 - points[..., 0]], -1)
    images = [torch.cat([portrait, portrait], 2).to(device), portrait.rot90(1, (1, 2)).to(device)]
    faces = as_faces(torch.cat([turned, points, points + torch.tensor([230, 0])]), image_index=[1, 0, 0])
    found = ContourLocalizer().to(device)(images, faces.to(device))
    assert found.image_index.tolist() == [1, 0, 0]
    assert_outlines(found[1])
    assert_outlines(found[2], shift=torch.tensor([230, 0]))
    x, y = found[0].polygons().unbind(-1)
    torch.testing.assert_close(torch.stack([229 - y, x], -1), found[1].polygons(), atol=0.3, rtol=0)
    assert found.face[1, :, 1].min() < points[0, 17:27, 1].min() - 10, "it closes over the forehead"


@pytest.mark.parametrize("shift", [-2.0, 2.0])
def test_guided_snakes_move_misplaced_curves_onto_drawn_features(shift):
    points = (MEAN * 64 + torch.tensor([128, 100]))[None]
    drawn = ContourLocalizer(snakes=False)(torch.eye(256)[None], as_faces(points)).masks(256, 256)[0]
    image, faces = 0.2 + 0.6 * drawn[:1] - 0.4 * drawn[1:].any(0), as_faces(points + torch.tensor([0, shift]))
    start, end = (ContourLocalizer(snakes=on)(image, faces).masks(256, 256)[0] for on in (False, True))
    assert ((end ^ drawn)[1:].sum((1, 2)) < 0.8 * (start ^ drawn)[1:].sum((1, 2))).all()


def test_gradients_reach_the_image_and_the_landmarks(portrait):
    image, points = (portrait / 255).requires_grad_(), landmarks().requires_grad_()
    ContourLocalizer()(image, as_faces(points)).polygons().square().mean().backward()
    assert all(part.grad.isfinite().all() and part.grad.any() for part in (image, points))


def test_guided_finds_nothing_on_a_blank_or_at_a_point(portrait):
    faces = as_faces(torch.cat([landmarks(), 0 * landmarks() + 50]), image_index=[0, 1])
    found = ContourLocalizer()([portrait * 0 + 90, portrait], faces)
    assert not found.found.any()
    assert found.polygons().isfinite().all()


def test_start_curves_are_a_model_s_own_points_or_the_bent_mean():
    shape = MEAN.clone()
    shape[[55, 56, 57, 58, 59], 1] += 0.2
    points = (shape * 50 + 100)[None]
    matrix, curves, _ = start_curves(points, ALL_70, MEAN)
    torch.testing.assert_close(transform(matrix, curves[:, 1, ::4]), points[:, MOUTH])
    matrix, curves, _ = start_curves(points[:, indices(ALL_70, CORE_13)], CORE_13, MEAN)
    misses = (transform(matrix, curves[:, 1, ::4]) - points[:, MOUTH]).norm(dim=2)[0]
    assert misses[::3].max() < 1e-3
    assert misses.max() < 0.65 * 0.2 * 50


@given(st.integers(0, 10_000), st.integers(3, 12))
def test_masks_match_scikit_image(seed, count):
    polygon = torch.rand(count, 2, generator=torch.Generator().manual_seed(seed)).double() * 30 - 5
    centres = torch.cartesian_prod(torch.arange(17), torch.arange(21)).flip(1)
    assert (
        fill_polygons(polygon, 17, 21).flatten().tolist() == points_in_poly(centres.numpy(), polygon.numpy()).tolist()
    )


def test_boxes_masks_and_the_drawing_agree(portrait):
    found = ContourLocalizer()(portrait)
    masks = found.masks(220, 230)[0]
    for mask, box in zip(masks, found.boxes()[0], strict=True):
        pixels = mask.nonzero().flip(1)
        assert (torch.cat([pixels.amin(0), pixels.amax(0)]) - box).abs().max() < 2
    changed = (draw_contours(portrait, found) != portrait).any(0)
    assert changed[tuple(found.polygons().flatten(0, 2).round().long().flip(1).T)].all()
    assert not (changed & (F.max_pool2d(masks[:1].float(), 7, 1, 3)[0] == 0)).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda image: ContourLocalizer()(image.movedim(0, -1)), "images must have shape"),
        (lambda image: ContourLocalizer()(image.float()), "float images must lie"),
        (lambda image: ContourLocalizer()(image, landmarks()), "faces must be"),
        (lambda image: ContourLocalizer()(image, as_faces(landmarks(), image_index=[1])), "faces.image_index"),
        (lambda image: ContourLocalizer()(image, as_faces(landmarks() * torch.nan)), "faces.points"),
        (lambda image: ContourLocalizer()(image, as_faces(landmarks()[:, :2], ("ear", "chin"))), "two or more"),
        (lambda image: ContourLocalizer()(image.to("meta")), "images are on meta"),
        (lambda image: ContourLocalizer(nose_pulse=1), "nose_pulse"),
        (lambda image: draw_trace(ContourLocalizer()(image)), "trace=True"),
        (lambda image: draw_contours(image, ContourLocalizer()([image] * 2)), "several images"),
    ],
)
def test_bad_input(portrait, call, message):
    with pytest.raises(InputError, match=message):
        call(portrait)
