import pytest
import torch
from torchvision.ops import box_iou
from torchvision.transforms.v2.functional import resize

import torchface
from torchface import Detector, InputError, read_image

BOX = torch.tensor([[177.0, 60.0, 272.0, 178.0]])


@pytest.fixture(scope="module")
def image():
    return read_image(torchface.SAMPLE)


@pytest.mark.parametrize("width", [21, 30, 45, 64, 80, 100, 128, 200, 330, 400, 1300])
def test_one_box_at_every_size(image, width, device):
    size = round(width / 95 * 300)
    found = Detector.pretrained().to(device)(resize(image[:, :300, 70:370], [size]).to(device))
    assert len(found) == 1
    assert box_iou(found.boxes.cpu() * 300 / size + torch.tensor([70, 0, 70, 0]), BOX) > 0.65
    assert abs(float(found.roll)) < 15


@pytest.mark.parametrize("size", [131, 132, 527, 528, 48, 112, 700])
def test_a_face_that_fills_the_frame(image, size):
    assert len(Detector.pretrained()(resize(image[:, 62:178, 167:283], [size]))) == 1


def test_a_crowd_has_each_face_once(image):
    found = Detector.pretrained()(resize(image[:, 40:200, 150:300], [48, 45]).repeat(1, 10, 14))
    centres = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2
    assert len(found) == len((centres // torch.tensor([45, 48])).unique(dim=0)) == 140
    assert torch.equal(found.scores, found.scores.sort(descending=True).values)


@pytest.mark.parametrize(("min_face", "count"), [(12, 2), (40, 1), (57.5, 1), (80, 1), (160, 0)])
def test_min_face(image, min_face, count):
    both = image.clone()
    both[:, 400:480, 400:480] = resize(image, [80])  # a face 15 pixels wide
    assert len(Detector.pretrained(min_face=min_face)(both)) == count


def test_too_many_faces_are_refused(image):
    with pytest.raises(InputError, match="over 4,096 faces"):
        Detector.pretrained(min_face=20)(resize(image[:1, 40:200, 150:300], [48, 45]).repeat(1, 65, 65))


def test_48_megapixels(image):
    photo = torch.full((3, 6000, 8000), 90, dtype=torch.uint8)
    photo[:, 5000:5512, 7000:7512] = image
    found = Detector.pretrained()(photo)
    assert len(found) == 1 and box_iou(found.boxes - torch.tensor([7000, 5000, 7000, 5000]), BOX) > 0.65


@pytest.mark.parametrize("options", [{"min_face": 0}, {"min_face": torch.nan}, {"threshold": 1.5}])
def test_bad_options(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Detector.pretrained(**options)


@pytest.mark.parametrize("min_face", [None, 50, 80])
def test_photos_of_mixed_sizes_give_what_each_does_alone(image, min_face, device):
    model = Detector.pretrained(min_face=min_face).to(device)
    photos = [image[:, : 230 + 9 * (n * 7 % 12), : 300 + 17 * (n * 5 % 12)].to(device) for n in range(12)]
    photos[3:3] = [photos[7], image.repeat(1, 1, 2).to(device), image[:, :1, :5].to(device), photos[0], photos[0]]
    found, alone = model(photos), [model(photo) for photo in photos]
    assert found.image_index.tolist() == [n for n, each in enumerate(alone) for _ in range(len(each))]
    assert len(found) == 17
    for number, each in enumerate(alone):
        boxes = found[found.image_index == number].boxes
        torch.testing.assert_close(boxes.sort(0).values, each.boxes.sort(0).values, atol=0.05, rtol=0)


@pytest.mark.parametrize("width", [129, 140, 150])
def test_a_face_cut_by_the_right_edge_is_as_sure_as_on_the_left(image, width):
    cut = image[:, :250, 245 - width : 245]
    right, left = (Detector.pretrained()(photo).scores.double().logit(1e-7) for photo in (cut, cut.flip(2)))
    assert len(right) == len(left) == 1 and right > left - 2.5
