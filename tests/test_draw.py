import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchface.draw import BOX, SEEN, SUPPLIED, as_canvas, draw_dots, draw_faces
from torchface.errors import InputError
from torchface.models.results import Detections, Faces


def two_points():
    one, points = torch.ones(1), torch.tensor([[[60.0, 70.0], [140.0, 70.0]]])
    box, seen = torch.tensor([[10.0, 10.0, 190.0, 190.0]]), torch.tensor([[True, False]])
    return Faces(box, one, 0 * one, torch.tensor([0]), points, seen.float(), seen, ("a", "b"))


@pytest.mark.parametrize("image", [torch.zeros(1, 200, 210), torch.zeros(3, 200, 210, dtype=torch.uint8)])
def test_each_mark_has_its_colour_and_the_input_is_kept(image, device):
    image = image.to(device)
    drawn = draw_faces(image, two_points().to(device))
    assert (drawn.shape, drawn.dtype, drawn.device) == ((3, 200, 210), torch.uint8, image.device)
    assert [tuple(drawn[:, y, x].tolist()) for x, y in ((60, 70), (140, 70), (100, 10))] == [SEEN, SUPPLIED, BOX]
    assert not image.any()


@given(st.floats(10, 20), st.floats(10, 20), st.floats(1.5, 6))
def test_a_dot_has_the_centre_and_area_of_its_disc(x, y, radius):
    canvas = as_canvas(torch.zeros(1, 32, 32))
    draw_dots(canvas, torch.tensor([[x, y]]), radius, (255, 255, 255))
    ink, ticks = canvas[0] / 255, torch.arange(32.0)
    assert float(ink.sum()) == pytest.approx(math.pi * radius**2, rel=0.08)
    assert float(ink.sum(0) @ ticks / ink.sum()) == pytest.approx(x, abs=0.05)
    assert float(ink.sum(1) @ ticks / ink.sum()) == pytest.approx(y, abs=0.05)


def test_what_is_out_of_the_frame_is_not_drawn():
    points = torch.tensor([[[-50.0, 70.0], [torch.nan, 5.0]]])
    faces = replace(two_points(), boxes=torch.tensor([[-1e12, -1e12, 1e12, 1e12]]), points=points)
    assert not draw_faces(torch.zeros(3, 100, 100), faces).any()
    assert not draw_faces(torch.zeros(3, 100, 100), faces[:0]).any()


def test_detections_get_boxes_alone():
    faces = two_points()
    drawn = draw_faces(torch.zeros(3, 200, 200), Detections(faces.boxes, faces.scores, faces.roll, faces.image_index))
    assert drawn[:, 10, 100].any() and not drawn[:, 20:180, 20:180].any()


def test_a_label_goes_in_the_corner_of_its_box():
    image = torch.zeros(3, 200, 200)
    ink = (draw_faces(image, two_points(), labels=["7"]) != draw_faces(image, two_points())).any(0).nonzero()
    assert len(ink) > 20 and ink.min() >= 10 and ink.max() < 40


def test_bad_input():
    with pytest.raises(InputError, match="channels"):
        draw_faces(torch.zeros(200, 200, 3), two_points())
    with pytest.raises(InputError, match="several images"):
        draw_faces(torch.zeros(3, 9, 9), replace(two_points()[[0, 0]], image_index=torch.arange(2)))
    with pytest.raises(InputError, match="x1 <= x2"):
        draw_faces(torch.zeros(3, 9, 9), replace(two_points(), boxes=two_points().boxes.flip(1)))
