import pytest
import torch
from torchvision.transforms.v2.functional import resize

import torchface
from torchface import InputError, Landmarker, read_image
from torchface.io.checkpoint import shipped_names
from torchface.nn.affine import transform
from torchface.points import ALL_70, CORE_13

# Model-labelled from the enlarged sample, independently of the shipped weights.
SEEN = {
    "right_pupil": (202.8, 100.3),
    "left_pupil": (245.7, 102.7),
    "right_mouth_corner": (202.3, 139.1),
    "left_mouth_corner": (244.3, 140.6),
}
BOX = torch.tensor([[177.0, 60.0, 272.0, 178.0]])


@pytest.fixture(scope="module")
def model():
    return Landmarker.pretrained()


@pytest.fixture(scope="module")
def image():
    return read_image(torchface.SAMPLE)


def gap(one, other):
    return float((one - other).norm(dim=-1).mean())


@pytest.mark.parametrize("name", [name for name in shipped_names() if name != "detector"])
def test_the_sample(name, image, device):
    model = Landmarker.pretrained(name).to(device)
    faces = model(image.to(device))
    assert faces.names == (CORE_13 if name == "paper" else ALL_70)
    assert len(faces) == 1 and faces.points.device.type == device.type and not faces.points.requires_grad
    for point, place in SEEN.items():
        assert gap(faces.point(point).cpu(), torch.tensor(place)) < 3, point
    assert faces.inliers.all() and faces.confidence.median() > 0.8 and faces.confidence.max() <= 1
    assert abs(float(faces.roll) - 3.5) < 3
    assert "non-commercial" in model.info["terms"].lower() and model.info["training_data"] and model.info["figures"]


def test_every_form_of_an_image_gives_the_same_face(model, image):
    expected = model(image).points
    last = image.permute(1, 2, 0).contiguous().permute(2, 0, 1)
    for form in (
        image[None],
        [image],
        image / 255,
        (image / 255).half(),
        last,
        read_image(torchface.SAMPLE, grey=True),
    ):
        assert gap(model(form).points, expected) < 0.1
    assert gap(Landmarker.pretrained(value_range=(-1, 1))(image / 127.5 - 1).points, expected) < 0.02


def test_a_face_does_not_depend_on_its_batch(model, image):
    pair = torch.cat([image, image.flip(2)], 2)
    images = [image[:, :300], torch.zeros(1, 40, 900), pair, *[image] * 40, image[:1, 30:220, 130:330]]
    faces = model(images)
    assert faces.image_index.tolist() == [0, 2, 2, *range(3, 44)]
    for number in (0, 2, 42, 43):
        alone = model(images[number] / 255)
        torch.testing.assert_close(faces[faces.image_index == number].points, alone.points, atol=2e-3, rtol=0)
    assert torch.equal(model(images).points, faces.points)


def test_given_boxes_keep_their_order_across_chunks(model, image):
    images = torch.stack([image.roll(n % 13 * 16, 2) for n in range(45)])
    index = torch.tensor([44, 0, 21, 44, 3])
    boxes = BOX + index[:, None] % 13 * 16 * torch.tensor([1, 0, 1, 0])
    faces = model(images, boxes, image_index=index)
    assert torch.equal(faces.image_index, index) and torch.equal(faces.boxes, boxes) and (faces.scores == 1).all()
    torch.testing.assert_close(
        faces.points[..., 0] - index[:, None] % 13 * 16, faces.points[1:2, :, 0].expand(5, -1), atol=0.02, rtol=0
    )
    listed = model(images[:3], [boxes[1:2].repeat(2, 1), torch.zeros(0, 4), BOX.long()])
    assert listed.image_index.tolist() == [0, 0, 2]


@pytest.mark.parametrize("images", [torch.zeros(3, 200, 300), torch.ones(2, 1, 1, 1), torch.zeros(0, 3, 64, 64), []])
def test_no_face_gives_zero_rows(model, images):
    faces = model(images, maps=True)
    assert faces.points.shape == (0, 70, 2) and faces.boxes.shape == (0, 4) and faces.maps.shape[:2] == (0, 70)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_any_roll(model, image, turns):
    expected = model(image)
    points = expected.points
    for _ in range(turns):
        points = torch.stack([points[..., 1], 511 - points[..., 0]], -1)
    faces = model(image.rot90(turns, (1, 2)))
    assert gap(faces.points, points) < 0.7
    assert abs((float(faces.roll - expected.roll) + 90 * turns + 180) % 360 - 180) < 2
    assert gap(model(image.rot90(turns, (1, 2)), faces.boxes, roll=-90.0 * turns).points, points) < 0.7


@pytest.mark.parametrize("scale", [0.5, 7])
def test_any_size(model, image, scale):
    faces = model(resize(image, [int(512 * scale)]))
    assert gap((faces.points + 0.5) / scale - 0.5, model(image).points) < 0.8


def test_the_box_hardly_matters(model, image):
    boxes = BOX + torch.tensor([[14.0, 0, 14, 0], [0, -17, 0, -17], [-14, -17, 14, 17], [10, 25, -10, 0]])
    assert (model(image, boxes).points - model(image).points).norm(dim=2).mean(1).max() < 1


def test_a_covered_mouth_is_marked(model, image):
    covered = image.repeat(6, 1, 1, 1)
    for copy, top in zip(covered, range(250, 500, 45), strict=True):
        copy[:, 132:166, 192:256] = image[:, top : top + 34, 150:214]
    clear, faces = model(image, BOX), model(covered, BOX.repeat(6, 1))
    assert faces.inliers[:, 48:68].float().mean() < 0.3 and faces.confidence[:, 48:68].median() < 0.3
    assert faces.inliers[:, 36:48].all() and gap(faces.points[:, 36:48], clear.points[:, 36:48]) < 0.7
    assert gap(faces.points[:, 48:68], clear.points[:, 48:68]) < 7


def test_maps_peak_at_the_points(model, image):
    faces = model(image, maps=True)
    cell, width = faces.maps.flatten(2).argmax(2), faces.maps.shape[3]
    peaks = transform(faces.map_matrix, torch.stack([cell % width, cell // width], 2).float())
    assert (peaks - faces.points).norm(dim=2).max() < faces.map_matrix[0, :, 0].norm()
    assert (peaks - faces.points).mean(1).norm() < 1.5


def test_loading_and_calling_leave_the_generator_alone(image):
    state = torch.get_rng_state()
    Landmarker.pretrained()(image)
    assert torch.equal(state, torch.get_rng_state())


def test_without_a_detector_boxes_are_needed(image):
    model = Landmarker.pretrained(detector=None)
    assert len(model(image, BOX)) == 1
    with pytest.raises(InputError, match="no detector"):
        model(image)


GREY = torch.zeros(2, 1, 32, 32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": torch.zeros(48, 64, 3)}, "channels come last"),
        ({"images": torch.zeros(48, 64)}, r"\(C, H, W\)"),
        ({"images": [GREY]}, r"images\[0\]"),
        ({"images": GREY.numpy()}, "as_image"),
        ({"images": "photo.jpg"}, "as_image"),
        ({"images": GREY.long()}, "uint8"),
        ({"images": GREY[..., :0]}, "no pixels"),
        ({"images": GREY + 200}, "divide 0..255 by 255"),
        ({"images": GREY - 1}, "value_range"),
        ({"images": GREY / 0}, "NaN"),
        ({"boxes": torch.tensor([[0.0, 0, 9, 9], [9, 0, 3, 9]])}, "box 1.*inverted"),
        ({"boxes": BOX.repeat(2, 1) / 0}, "not finite"),
        ({"boxes": BOX.repeat(2, 1) * 1e28}, "past any image"),
        ({"boxes": BOX.repeat(3, 1)}, "3 boxes for 2 images"),
        ({"boxes": [BOX]}, "each of 2 images"),
        ({"boxes": BOX[0]}, r"\(N, 4\)"),
        ({"boxes": BOX, "image_index": torch.tensor([2])}, "image_index must lie"),
        ({"boxes": [BOX, BOX], "roll": torch.zeros(3)}, "roll must have shape"),
        ({"boxes": [BOX, BOX], "roll": torch.nan}, "roll has NaN"),
        ({"boxes": [BOX, BOX], "roll": [0.0, 0.0]}, "roll must be a tensor"),
        ({"roll": 90}, "no boxes"),
    ],
)
def test_bad_input(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model(**{"images": GREY} | arguments)


@pytest.mark.parametrize(("name", "error"), [("300w-common", 3.4), ("bioid", 3.4), ("muct-test", 3.0)])
def test_accuracy_on_a_slice(model, data, name, error):
    from dataclasses import replace

    from torchface.evaluation import evaluate
    from torchface.io.labels import read_labels

    labels = read_labels(data / name)
    assert evaluate(model, replace(labels, photos=labels.photos[::5])).measures["core_error"] < error
