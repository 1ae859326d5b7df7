"""What a tracker remembers of each face, and how a frame's detections join it."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torchvision.ops import box_convert, box_iou

from torchface.models.results import Detections, Faces, Rows
from torchface.nn.affine import scale_of
from torchface.nn.helmert import fit_helmert

_SAME_FACE = 0.2
"""The least IoU of a detection with the track that it continues."""
_DRIFT = 0.3
"""In face sizes. The landmarker is as accurate from a box this far off, `_ZOOM` times too large or small, or `_TURN`
degrees out."""
_ZOOM = 1.4
_TURN = 25.0


def boxes_of(places: Tensor) -> Tensor:
    """(..., 4) xyxy from (..., 5) places: centre, width, height and roll."""
    return box_convert(places[..., :4], "cxcywh", "xyxy")


def strayed(places: Tensor, expected: Tensor) -> Tensor:
    """Whether (..., 5) places are so far from those expected that a look there may not have done the face justice."""
    change = places - expected
    size, expected_size = places[..., 2:4].mean(-1), expected[..., 2:4].mean(-1)
    moved = change[..., :2].abs().amax(-1) > _DRIFT * expected_size
    moved |= (size > _ZOOM * expected_size) | (expected_size > _ZOOM * size)
    return moved | (((change[..., 4] + 180) % 360 - 180).abs() > _TURN)


@dataclass(frozen=True, eq=False)
class Roster(Rows):
    """F faces in order of identity, on the host."""

    identity: Tensor
    """(F,): -1 until the face's points have been found, so that a false alarm uses up no number."""
    score: Tensor
    place: Tensor
    """(F, 5): the box's centre and size, and the roll, at frame `time`."""
    speed: Tensor
    """(F, 2): of the centre, in pixels a frame."""
    time: Tensor
    lost: Tensor
    anchor: Tensor
    """(F, K, 2): the points about the centre of the detector's box, which they carry along. NaN until found."""
    sides: Tensor
    """(F, 2): that box's width and height."""
    strength: Tensor
    """(F,): the points' mean confidence when the detector last saw the face. NaN until they are found."""

    @classmethod
    def start(cls, found: Detections, time: int, points: int) -> Self:
        """New faces of `points` points each."""
        count = len(found)
        place = torch.cat([box_convert(found.boxes, "xyxy", "cxcywh"), found.roll[:, None]], 1)
        return cls(
            identity=torch.full((count,), -1),
            score=found.scores,
            place=place,
            speed=torch.zeros(count, 2),
            time=torch.full((count,), time),
            lost=torch.zeros(count, dtype=torch.bool),
            anchor=torch.full((count, points, 2), torch.nan),
            sides=place[:, 2:4],
            strength=torch.full((count,), torch.nan),
        )

    def expected(self, times: Tensor) -> Tensor:
        """(T, F, 5) places at (T,) times. A lost face is expected where it was."""
        steps = (times[:, None] - self.time) * ~self.lost
        return self.place + torch.nn.functional.pad(steps[..., None] * self.speed, (0, 3))

    def anchored(self, points: Tensor, strength: Tensor) -> Self:
        """With the first (F, K, 2) `points` and (F,) mean confidence since a detection filled in where they lack."""
        anchor = self.anchor.where(self.anchor.isfinite(), points - self.place[:, None, :2])
        return replace(self, anchor=anchor, strength=self.strength.where(self.strength.isfinite(), strength))

    def carried(self, faces: Faces) -> Tensor:
        """(T, F, 5) places to which the points of T × F `faces` carry the boxes."""
        count = len(faces) // len(self)
        motion = fit_helmert(self.anchor.repeat(count, 1, 1), faces.points)
        sides = self.sides.repeat(count, 1) * scale_of(motion)[:, None]
        return torch.cat([motion[..., 2], sides, faces.roll[:, None]], 1).view(count, -1, 5)

    def moved(self, places: Tensor, times: Tensor) -> Self:
        """After a run of (T, F, 5) `places` at (T,) `times`."""
        now = times[-1].expand_as(self.time)
        before, then = (places[-2], times[-2]) if len(times) > 1 else (self.place, self.time)
        steps = (now - then)[:, None]
        speed = ((places[-1] - before)[:, :2] / steps).where(steps > 0, self.speed)
        return replace(self, place=places[-1], speed=speed, time=now)

    def updated(self, rows: Tensor, new: Self) -> Self:
        """With these rows replaced."""
        columns = {name: old.index_copy(0, rows, getattr(new, name)) for name, old in self._tensors().items()}
        return replace(self, **columns)

    def joined(self, found: Detections, time: int) -> Self:
        """With the faces `found` at `time`: each continues the track that it overlaps most, or starts one."""
        new = self.start(found, time, self.anchor.shape[1])
        if not len(self) or not len(new):
            return self.cat([self, new])
        expected = self.expected(torch.tensor([time]))[0]
        overlap = box_iou(boxes_of(expected), found.boxes)
        # A face in view has the first claim, before one that was lost there.
        claim = (overlap + ~self.lost[:, None]) * (overlap > _SAME_FACE)
        best, choice = claim.max(1)
        rows = ((best > 0) & (claim.argmax(0)[choice] == torch.arange(len(self)))).nonzero()[:, 0]
        old, seen = self[rows], new[choice[rows]]
        # A track that is where the detector sees it keeps its own box, which is steadier.
        astray = old.lost | strayed(seen.place, expected[rows])
        speed = (seen.place - old.place)[:, :2] / (time - old.time).clamp_min(1)[:, None] * ~old.lost[:, None]
        roster = self.updated(rows, replace(old, score=seen.score, strength=seen.strength))
        roster = roster.updated(rows[astray], replace(seen, identity=old.identity, speed=speed)[astray])
        return self.cat([roster, new[~torch.isin(torch.arange(len(new)), choice[rows])]])
