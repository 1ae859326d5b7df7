"""Yaw and pitch from landmarks, by fitting a rigid average face under a scaled orthographic camera."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchface.errors import InputError, check_shape
from torchface.nn.precision import widen
from torchface.points import EYE_CORNERS, indices

# An average face in millimetres: x to its left, y down, z backward. It is triangulated from the five cameras of MUCT's
# training set, and leaves out what moves most: the pupils, the eyelids, the brows and the lower jaw.
_MIDDLE = {
    "nose_bridge_0": (0.0, -5.0, -14.0),
    "nose_tip": (0.0, 29.0, -36.0),
    "subnasal": (0.0, 44.0, -24.0),
    "upper_lip": (0.0, 57.0, -23.0),
}
_LEFT = {
    "eye_outer": (44.0, 0.0, 2.0),
    "eye_inner": (20.0, 0.0, -2.0),
    "nose_wing": (15.0, 39.0, -20.0),
    "mouth_corner": (27.0, 65.0, -4.0),
    "jaw_0": (71.0, 5.0, 47.0),
    "jaw_1": (71.0, 24.0, 42.0),
    "jaw_2": (68.0, 42.0, 39.0),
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
    # The jaw's points steady the pitch. But the far ones slide along the outline, and would hold the yaw under 55°.
    x, y, z = _line_of_sight(points, names, [name for name in used if "jaw" not in name])
    _, down, back = _line_of_sight(points, names, used)
    return torch.atan2(x, torch.hypot(y, z)).rad2deg(), torch.atan2(-down, back).rad2deg()


def _line_of_sight(points: Tensor, names: Sequence[str], used: Sequence[str]) -> tuple[Tensor, ...]:
    """Its x, y and z in the head's frame: the cross product of the least-squares camera's two rows."""
    head = torch.tensor([HEAD[name] for name in used], dtype=torch.float64)
    seen = widen(points[:, indices(names, used)])
    solver = torch.linalg.pinv(head - head.mean(0)).to(seen)
    rows = (solver[..., None] * (seen - seen.mean(1, keepdim=True))[:, None]).sum(2)  # autocast would round a matmul
    return torch.linalg.cross(rows[..., 0], rows[..., 1]).unbind(-1)
