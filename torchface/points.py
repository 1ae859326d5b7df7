"""The names of the facial points. Left and right are the subject's own."""

from collections.abc import Sequence

from torch import Tensor

from torchface.errors import InputError, check_shape

_EYE = ("outer", "upper_outer", "upper_inner", "inner", "lower_inner", "lower_outer")

IBUG_68 = (
    *(f"right_jaw_{i}" for i in range(8)),
    "chin",
    *(f"left_jaw_{i}" for i in reversed(range(8))),
    *(f"right_brow_{i}" for i in range(5)),
    *(f"left_brow_{i}" for i in reversed(range(5))),
    *(f"nose_bridge_{i}" for i in range(3)),
    *("nose_tip", "right_nose_wing", "right_nostril", "subnasal", "left_nostril", "left_nose_wing"),
    *(f"right_eye_{part}" for part in _EYE),
    *(f"left_eye_{_EYE[i]}" for i in (3, 2, 1, 0, 5, 4)),
    *("right_mouth_corner", "right_upper_lip_0", "right_upper_lip_1", "upper_lip"),
    *("left_upper_lip_1", "left_upper_lip_0", "left_mouth_corner", "left_lower_lip_0"),
    *("left_lower_lip_1", "lower_lip", "right_lower_lip_1", "right_lower_lip_0"),
    *("right_inner_mouth_corner", "right_inner_upper_lip", "inner_upper_lip", "left_inner_upper_lip"),
    *("left_inner_mouth_corner", "left_inner_lower_lip", "inner_lower_lip", "right_inner_lower_lip"),
)
PUPILS = ("right_pupil", "left_pupil")
ALL_70 = (*IBUG_68, *PUPILS)
EYE_CORNERS = ("right_eye_outer", "right_eye_inner", "left_eye_inner", "left_eye_outer")
CORE_13 = (
    *EYE_CORNERS,
    *PUPILS,
    *("right_nose_wing", "subnasal", "left_nose_wing"),
    *("right_mouth_corner", "upper_lip", "left_mouth_corner", "lower_lip"),
)


def indices(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Where each of `wanted` stands in `names`.

    >>> indices(ALL_70, ["chin", "left_pupil"])
    [8, 69]
    """
    if missing := [name for name in wanted if name not in names]:
        raise InputError(f"no point named {', '.join(missing)}; the points are {', '.join(names)}")
    return [names.index(name) for name in wanted]


def has_eyes(names: Sequence[str]) -> bool:
    """Whether `eye_axis` can be taken."""
    return all(corner in names for corner in EYE_CORNERS)


def eye_axis(points: Tensor, names: Sequence[str]) -> Tensor:
    """(N, 2) from the midpoint of the right eye's corners to the left eye's. Its length is the eye distance."""
    check_shape("points", points, "N", len(names), 2)
    a, b, c, d = (points[:, corner] for corner in indices(names, EYE_CORNERS))  # a list would be copied to the device
    return ((c - a) + (d - b)) / 2
