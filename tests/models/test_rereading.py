import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torchface
from torchface import InputError, Landmarker, read_image
from torchface.models.rereading import Reading, merged
from torchface.models.settings import LandmarkerSettings
from torchface.nn import parts

IMAGE = read_image(torchface.SAMPLE)
COVERED = IMAGE.clone()
COVERED[:, 125:175, 195:260] = IMAGE[:, 400:450, 100:165]
BOX = torch.tensor([[177.0, 60.0, 272.0, 178.0]])


def faces_read(model, *arguments, **options):
    counts = []
    model.finder.register_forward_hook(lambda _, inputs, __: counts.append(len(inputs[0])))
    model(*arguments, **options)
    return counts


def reading(x, sure):
    confidence = torch.full((1, 3), sure)
    return Reading(torch.tensor([x, 0.0]).expand(1, 3, 2), confidence, confidence >= 0.5)


@pytest.mark.parametrize(
    ("name", "reread", "counts"),
    [
        ("default", None, [3, 1]),
        ("default", 0, [3]),
        ("default", 1, [3, 3]),
        ("large", None, [3, 3]),
        ("paper", 1, [3]),
    ],
)
def test_which_faces_are_read_twice(name, reread, counts):
    assert faces_read(Landmarker.pretrained(name, reread=reread), [IMAGE, COVERED, IMAGE], BOX.repeat(3, 1)) == counts


def test_a_second_reading_keeps_left_and_right_and_the_first_maps():
    once, twice = (Landmarker.pretrained(reread=reread)(IMAGE, BOX, maps=True) for reread in (0, 1))
    gaps = (once.points - twice.points).norm(dim=2)
    assert gaps.mean() > 0.05 and gaps.max() < 3
    assert torch.equal(once.maps, twice.maps)


@pytest.mark.parametrize("roll", [180.0, -170.0])
def test_an_upright_face_given_a_wrong_roll_is_recovered(roll):
    model = Landmarker.pretrained()
    right, wrong, once = model(IMAGE, BOX), model(IMAGE, BOX, roll=roll), Landmarker.pretrained(reread=0)
    assert (once(IMAGE, BOX, roll=roll).points - right.points).norm(dim=2).mean() > 15
    assert (wrong.points - right.points).norm(dim=2).mean() < 1.5
    assert wrong.confidence.mean() > 0.9 and abs(wrong.roll - right.roll) < 3


def test_an_unsure_face_that_is_upside_down_stays_so():
    faces = Landmarker.pretrained()(COVERED.flip(1, 2), 511 - BOX.roll(2, 1), roll=180.0)
    assert faces.confidence.mean() < 0.8 and abs(faces.roll) > 170


def test_the_masked_readings_of_a_gpu_give_what_a_cpu_s_chosen_ones_do(monkeypatch):
    def call():
        faces = Landmarker.pretrained()([IMAGE, COVERED, IMAGE], BOX.repeat(3, 1), roll=torch.tensor([0.0, 0, 180]))
        return faces.points, faces.confidence, faces.inliers

    chosen = call()
    monkeypatch.setattr(parts, "on_host", lambda wanted: False)
    torch.testing.assert_close(call(), chosen, atol=2e-3, rtol=0)


def test_no_point_jumps_where_the_second_reading_begins():
    def moved(sure):
        return float(merged(reading(0, sure), reading(2, 0.95), torch.tensor([100.0]), 0.9, 0.5).points[0, 0, 0])

    assert moved(0.9) < 1e-4 and moved(0.899) < 0.05 and 1 < moved(0.8) < 1.6


@pytest.mark.parametrize(("first", "second", "x"), [(0.2, 0.7, 60), (0.38, 0.1, 0)])
def test_of_two_faces_far_apart_the_surer_counts_alone(first, second, x):
    result = merged(reading(0, first), reading(60, second), torch.tensor([100.0]), 0.9, 0.5)
    torch.testing.assert_close(result, reading(float(x), max(first, second)), atol=1e-3, rtol=0)


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0, 500), st.floats(0, 1))
def test_a_merged_reading_lies_between_the_two(first, second, x, reread):
    points, confidence, inliers = merged(reading(0, first), reading(x, second), torch.tensor([100.0]), reread, 0.5)
    assert -1e-3 <= points[0, 0, 0] <= x + 1e-3
    assert min(first, second) - 1e-6 <= confidence[0, 0] <= max(first, second) + 1e-6
    assert not (inliers & (confidence < 0.5)).any()


def test_a_checkpoint_keeps_reread(tmp_path):
    Landmarker.pretrained(reread=0.25).save(tmp_path / "mine.safetensors")
    assert Landmarker.pretrained(tmp_path / "mine.safetensors").reread == 0.25


def test_bad_settings():
    with pytest.raises(InputError, match="partners must hold each number from 0 to 2"):
        Landmarker("abc", LandmarkerSettings(partners=(1, 1, 2)))
    with pytest.raises(InputError, match=r"reread must lie in 0\.\.1, not 90"):
        Landmarker.pretrained(reread=90)
