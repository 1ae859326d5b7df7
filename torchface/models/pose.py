"""Yaw and pitch from landmarks, by fitting a rigid average face under a scaled orthographic camera."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchface.errors import InputError, check_shape
from torchface.points import EYE_CORNERS, indices

# A generic adult face in millimetres: x to its left, y down, z backward. It leaves out what moves most: the pupils,
# the eyelids, the brows and the lower jaw.
_MIDDLE = {
    "nose_bridge_0": (0.0, -2.0, -19.0),
    "nose_tip": (0.0, 34.0, -38.0),
    "subnasal": (0.0, 47.0, -24.0),
    "upper_lip": (0.0, 59.0, -24.0),
}
_LEFT = {
    "eye_outer": (44.0, 0.0, 5.0),
    "eye_inner": (18.0, 1.0, -1.0),
    "nose_wing": (13.0, 43.0, -16.0),
    "mouth_corner": (27.0, 65.0, -5.0),
    "jaw_0": (72.0, 5.0, 60.0),
    "jaw_1": (71.0, 25.0, 58.0),
    "jaw_2": (68.0, 44.0, 56.0),
}
HEAD = (
    _MIDDLE
    | {f"left_{name}": point for name, point in _LEFT.items()}
    | {f"right_{name}": (-x, y, z) for name, (x, y, z) in _LEFT.items()}
)


def yaw_and_pitch(points: Tensor, names: Sequence[str]) -> tuple[Tensor, Tensor]:
    """Two (N,) angles in degrees from (N, K, 2) `points`. They do not change with the face's place, size or roll.

    Yaw is positive when the face turns to the picture's right, its own left. Pitch is positive when it looks up.
    Both are against the line of sight to the face. The eye corners, the mouth corners and a point on the nose's ridge
    or base are needed, and the rest of `HEAD` is used where `names` has it.

    >>> frontal = torch.tensor(list(HEAD.values()))[None, :, :2]
    >>> [round(float(angle)) for angle in yaw_and_pitch(frontal, list(HEAD))]
    [0, 0]
    """
    check_shape("points", points, "N", len(names), 2)
    needed = [*EYE_CORNERS, "right_mouth_corner", "left_mouth_corner"]
    needed.append("nose_tip" if "nose_tip" in names else "subnasal")
    if missing := [name for name in needed if name not in names]:
        raise InputError(f"yaw and pitch need the points {', '.join(missing)}, which these faces lack")
    used = [name for name in HEAD if name in names]
    head = torch.tensor([HEAD[name] for name in used], dtype=torch.float64)
    seen = points[:, indices(names, used)].to(torch.promote_types(points.dtype, torch.float32))
    solver = torch.linalg.pinv(head - head.mean(0)).to(seen)
    # The least-squares camera's two rows span the picture's plane in the head's frame, so their cross product is the
    # line of sight. A product and a sum, since autocast would round a matmul.
    rows = (solver[..., None] * (seen - seen.mean(1, keepdim=True))[:, None]).sum(2)
    x, y, z = torch.linalg.cross(rows[..., 0], rows[..., 1]).unbind(-1)
    return torch.atan2(x, torch.hypot(y, z)).rad2deg(), torch.atan2(-y, z).rad2deg()
