from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from torch.utils._pytree import tree_map
from torchvision.transforms.v2 import functional as TF

from torchface.errors import InputError
from torchface.models.pose import HEAD, yaw_and_pitch
from torchface.models.results import Faces
from torchface.points import ALL_70, CORE_13


def some_faces(count=3):
    confidence, boxes = torch.rand(count, 70), torch.tensor([[10.0, 20.0, 30.0, 50.0]]).repeat(count, 1)
    rest = torch.rand(count, 70, 2) * 60, confidence, confidence > 0.5, ALL_70, torch.rand(count, 70, 4, 4)
    return Faces(boxes, torch.rand(count), torch.zeros(count), torch.arange(count), *rest)


def test_points_by_name_and_layout(device):
    faces = some_faces().to(device)
    assert torch.equal(faces.point("chin"), faces.points[:, 8])
    five, columns = faces.subset(5), [68, 69, 30, 48, 54]
    for name in ("points", "confidence", "inliers", "maps"):
        assert torch.equal(getattr(five, name), getattr(faces, name)[:, columns])
    assert torch.equal(faces.subset(68).points, faces.points[:, :68])
    assert faces.subset(13).names == CORE_13
    assert faces[:0].subset(5).points.shape == (0, 5, 2) and faces[:0].yaw.shape == (0,)


def test_a_point_that_is_lacking_is_named():
    with pytest.raises(InputError, match="no point named nose_tip"):
        some_faces().subset(13).subset(5)
    with pytest.raises(InputError, match="no point named ear"):
        some_faces().point("ear")
    with pytest.raises(InputError, match="no 7-point layout"):
        some_faces().subset(7)
    with pytest.raises(InputError, match="right_eye_outer"):
        _ = some_faces().subset(5).yaw


def test_rows_index_join_and_convert(device):
    faces = some_faces().to(device)
    assert torch.equal(Faces.cat([faces[0], faces[1:]]).points, faces.points)
    assert tree_map(torch.clone, faces).names == ALL_70
    arrays = faces.to(torch.bfloat16).numpy()
    assert (arrays["points"].dtype, arrays["inliers"].dtype, arrays["image_index"].dtype) == (
        np.float32,
        bool,
        np.int64,
    )
    assert np.array_equal(replace(faces, points=faces.points.requires_grad_()).numpy()["points"], faces.points.tolist())


def test_torchvision_flips_points_and_boxes_with_the_pixels():
    faces = some_faces()
    torch.testing.assert_close(TF.horizontal_flip(faces.to_keypoints((80, 100)))[..., 0], 99 - faces.points[..., 0])
    assert (TF.horizontal_flip(faces.to_bounding_boxes((80, 100))) - 0.5)[0].tolist() == [69, 20, 89, 50]


@given(st.floats(-70, 70), st.floats(-50, 50), st.floats(-180, 180), st.sampled_from([ALL_70, CORE_13]))
def test_pose_of_a_turned_head(yaw, pitch, roll, layout):
    names = [name for name in HEAD if name in layout]
    head = Rotation.from_euler("ZYX", [roll, -yaw, -pitch], degrees=True).apply([HEAD[name] for name in names])
    angles = yaw_and_pitch(torch.tensor(head[None, :, :2] * 3 + 500).float(), names)
    assert [float(angle) for angle in angles] == pytest.approx([yaw, pitch], abs=0.02)


def test_pose_signs_and_mirroring(device):
    names = list(HEAD)
    points = torch.tensor([list(HEAD.values())], device=device)[..., :2]
    points[0, names.index("nose_tip")] += torch.tensor([10, -10], device=device)  # To the picture's right, and up.
    with torch.autocast(device.type):
        yaw, pitch = yaw_and_pitch(points, names)
    assert yaw > 0 and pitch > 0
    swapped = [name.replace("left", "R").replace("right", "left").replace("R", "right") for name in names]
    torch.testing.assert_close(yaw_and_pitch(points * points.new_tensor([-1, 1]), swapped), (-yaw, pitch))


def test_per_image():
    faces = replace(some_faces()[[0, 1, 0, 1]], image_index=torch.tensor([2, 0, 2, 2]), scores=torch.arange(4.0))
    parts = faces.per_image(4)
    assert [part.scores.tolist() for part in parts] == [[1], [], [0, 2, 3], []]
    assert [part.image_index.tolist() for part in parts] == [[0], [], [0, 0, 0], []]
    assert torch.equal(parts[2].points, faces.points[[0, 2, 3]]) and parts[1].names == faces.names
    assert faces.image_index.tolist() == [2, 0, 2, 2] and faces[:0].per_image(0) == []
    with pytest.raises(InputError, match="at least 3, not 2"):
        faces.per_image(2)


def test_a_far_jaw_on_the_outline_does_not_lessen_the_yaw():
    names = list(HEAD)
    points = torch.tensor(Rotation.from_euler("Y", -65, degrees=True).apply(list(HEAD.values())))[None, :, :2]
    points[0, [names.index(f"left_jaw_{n}") for n in range(3)], 0] = points[0, names.index("left_eye_outer"), 0] + 5
    assert float(yaw_and_pitch(points, names)[0]) == pytest.approx(65, abs=0.1)
