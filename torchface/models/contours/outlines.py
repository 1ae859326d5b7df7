"""Start curves from landmarks: the model's own outline points, or the mean face bent onto the points that it has."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchface.errors import InputError
from torchface.models.contours.frame import POINTS
from torchface.nn.affine import invert, transform
from torchface.nn.helmert import fit_helmert
from torchface.points import ALL_70, indices

# The Procrustes mean of 300-W's training faces in face units, made symmetric. The pupils are their eyelids' means.
# fmt: off
_HALF = {
    "right_jaw_0": (-1.154, 0.01), "right_jaw_1": (-1.145, 0.313), "right_jaw_2": (-1.112, 0.615),
    "right_jaw_3": (-1.049, 0.912), "right_jaw_4": (-0.93, 1.187), "right_jaw_5": (-0.748, 1.427),
    "right_jaw_6": (-0.526, 1.629), "right_jaw_7": (-0.28, 1.79), "chin": (0.0, 1.837),
    "right_brow_0": (-0.93, -0.229), "right_brow_1": (-0.787, -0.353), "right_brow_2": (-0.59, -0.389),
    "right_brow_3": (-0.385, -0.361), "right_brow_4": (-0.19, -0.286),
    "nose_bridge_0": (0.0, -0.042), "nose_bridge_1": (0.0, 0.156), "nose_bridge_2": (0.0, 0.352),
    "nose_tip": (0.0, 0.554), "right_nose_wing": (-0.232, 0.688), "right_nostril": (-0.12, 0.729),
    "subnasal": (0.0, 0.765), "right_pupil": (-0.507, -0.022),
    "right_eye_outer": (-0.699, -0.013), "right_eye_upper_outer": (-0.577, -0.086),
    "right_eye_upper_inner": (-0.427, -0.084), "right_eye_inner": (-0.301, 0.013),
    "right_eye_lower_inner": (-0.439, 0.042), "right_eye_lower_outer": (-0.586, 0.04),
    "right_mouth_corner": (-0.443, 1.062), "right_upper_lip_0": (-0.281, 0.993), "right_upper_lip_1": (-0.114, 0.958),
    "upper_lip": (0.0, 0.987), "lower_lip": (0.0, 1.302), "right_lower_lip_1": (-0.124, 1.289),
    "right_lower_lip_0": (-0.287, 1.221), "right_inner_mouth_corner": (-0.375, 1.071),
    "right_inner_upper_lip": (-0.116, 1.058), "inner_upper_lip": (0.0, 1.069), "inner_lower_lip": (0.0, 1.153),
    "right_inner_lower_lip": (-0.118, 1.14),
}
# fmt: on
_BOTH = {**{name.replace("right_", "left_"): (-x, y) for name, (x, y) in _HALF.items()}, **_HALF}
MEAN_FACE = tuple(_BOTH[name] for name in ALL_70)
JAW, RIGHT_EYE, LEFT_EYE, MOUTH = slice(0, 17), slice(36, 42), slice(42, 48), slice(48, 60)
_NOSE_TIP = ALL_70.index("nose_tip")
_HAIRLINE = -1.2


class Starts(NamedTuple):
    matrix: Tensor
    """(N, 2, 3) from face units to pixels. The rest is in face units."""
    curves: Tensor
    """(N, 4, POINTS, 2): face, mouth, right eye and left eye, each clockwise from its leftmost corner."""
    nose_tip: Tensor
    """(N, 2)"""


def subdivide(polygon: Tensor) -> Tensor:
    """(..., POINTS, 2) along closed (..., K, 2) polygons, corners included. K divides `POINTS`."""
    parts = POINTS // polygon.shape[-2]
    along = torch.arange(parts, device=polygon.device).to(polygon.dtype)[:, None] / parts
    return torch.lerp(polygon[..., None, :], polygon.roll(-1, -2)[..., None, :], along).flatten(-3, -2)


def _kernel(first: Tensor, second: Tensor) -> Tensor:
    """How alike two points of a face move: with their own feature, and with their side of the face."""
    squares = (first[:, None] - second).square().sum(2)
    return torch.exp(-squares / (2 * 0.35**2)) + 2 * torch.exp(-squares / (2 * 1.2**2))


def start_curves(points: Tensor, names: Sequence[str], mean: Tensor) -> Starts:
    """From (N, K, 2) `points` in pixels. `mean` is `MEAN_FACE` as a tensor. Names that it lacks are passed over."""
    known = [name for name in names if name in ALL_70]
    if len(known) < 2:
        raise InputError(f"faces must have two or more of the 70 named points, but has {', '.join(names) or 'none'}")
    if "right_eye_outer" in known and "left_eye_outer" in known:  # then pupils add only the gaze, which is no shape
        known = [name for name in known if not name.endswith("pupil")]
    given = torch.stack([points[:, index] for index in indices(names, known)], 1)
    source = torch.stack([mean[index] for index in indices(ALL_70, known)])
    matrix = fit_helmert(source.expand_as(given), given)
    given = transform(invert(matrix), given)
    ridge = 0.01 * torch.eye(len(known), device=mean.device, dtype=mean.dtype)
    bent = mean + _kernel(mean, source) @ torch.linalg.inv_ex(_kernel(source, source) + ridge).inverse @ (
        given - source
    )
    shape = torch.stack(
        [given[:, known.index(name)] if name in known else bent[:, index] for index, name in enumerate(ALL_70)], 1
    )

    jaw = shape[:, JAW]
    right, left = jaw[:, :1], jaw[:, -1:]
    angles = torch.arange(1, 16, device=mean.device).to(mean.dtype)[:, None] * (torch.pi / 16)
    x, y = right.lerp(left, (1 - angles.cos()) / 2).split(1, 2)
    forehead = torch.cat([x, y + (_HAIRLINE - y) * angles.sin()], 2)
    jaw = jaw.flip(1)
    jaw = torch.stack([jaw[:, :-1], (jaw[:, :-1] + jaw[:, 1:]) / 2], 2).flatten(1, 2)
    features = [subdivide(shape[:, part]) for part in (MOUTH, RIGHT_EYE, LEFT_EYE)]
    return Starts(matrix, torch.stack([torch.cat([right, forehead, jaw], 1), *features], 1), shape[:, _NOSE_TIP])
