"""Fill in the frames that a tracker skipped: by interpolation where that is safe, and by the model where it is not."""

from dataclasses import replace

import torch
from torch import Tensor

from torchface.models.clip import Clip
from torchface.models.results import Tracks
from torchface.models.smoothing import find_rows
from torchface.nn.affine import angle_of, scale_of, transform
from torchface.nn.helmert import fit_helmert

_STENCILS = ((-3, -1, 1, 3), (-5, -3, -1, 1), (-1, 1, 3, 5))
_CUBICS = ((-1, 9, 9, -1), (1, -5, 15, 5), (5, 15, -5, 1))
"""Sixteenths that give the value at 0 of the cubic through each stencil's frames."""
_EXPRESSION = 0.025
"""In face sizes: a shape has changed if its four most restless points moved this far against the rest."""
_JOLT = 0.06
"""In face sizes: a path is rough if the centre's third difference is this large."""


def _moved(faces: Tracks, points: Tensor) -> Tracks:
    """With new (n, K, 2) `points`, which take the boxes and the roll with them."""
    motion, corners = fit_helmert(faces.points, points), faces.boxes.view(-1, 2, 2)
    centre = transform(motion, corners.mean(1, keepdim=True))[:, 0]
    half = (corners[:, 1] - corners[:, 0]) * scale_of(motion)[:, None] / 2
    roll = (faces.roll + angle_of(motion) + 180) % 360 - 180
    return replace(faces, boxes=torch.cat([centre - half, centre + half], 1), roll=roll, points=points)


def _interpolated(tracks: Tracks, near: Tracks, times: Tensor) -> tuple[Tracks, Tensor]:
    """The faces `near`, each a frame from its (n,) time, moved to that time; and (n,) whether that can be trusted."""
    frames = times[:, None] + torch.tensor(_STENCILS).flatten()
    found = find_rows(tracks.track_id, tracks.image_index, near.track_id, frames)
    rows, present = (part.view(len(near), len(_STENCILS), 4) for part in found)
    whole, stencil = present.all(2).max(1)
    before, after = tracks[rows[:, 0, 1]], tracks[rows[:, 0, 2]]
    rows, weights = rows[torch.arange(len(near)), stencil], torch.tensor(_CUBICS)[stencil, :, None] / 16
    size = (near.boxes[:, 2:] - near.boxes[:, :2]).mean(1)
    jolt = (tracks.points[rows].mean(2) * torch.tensor([[1], [-3], [3], [-1]])).sum(1).norm(dim=1)
    change = (transform(fit_helmert(before.points, after.points), before.points) - after.points).norm(dim=2)
    trust = before.confidence.maximum(after.confidence)  # An unsure point, as on the jaw line, wanders by itself.
    change = change * (trust / trust.amax(1, keepdim=True).clamp_min(1e-6)) ** 3
    change = change.topk(min(4, change.shape[1])).values.mean(1)
    safe = whole & (jolt < _JOLT * size) & (change < _EXPRESSION * size)
    rough = ((before.points + after.points) / 2).where(present[:, 0, 1:3].all(1)[:, None, None], near.points)
    points = (weights[..., None] * tracks.points[rows]).sum(1).where(safe[:, None, None], rough)
    confidence, inliers = before.confidence.minimum(after.confidence), before.inliers & after.inliers
    return replace(_moved(near, points), image_index=times, confidence=confidence, inliers=inliers), safe


def fill_between(tracks: Tracks, skipped: Tensor, clip: Clip, faded: float) -> Tracks:
    """`tracks`, whose `image_index` is the frame, with rows for the `skipped` frames, by frame and then by identity.

    A face that is in a frame next to a skipped one is looked for there, unless its shape is the same on both sides
    and its path is smooth. It is left out if its confidence is then under `faded` times what it was.
    """
    if not len(tracks) or not len(skipped):
        return tracks
    _, preceded = find_rows(tracks.track_id, tracks.image_index, tracks.track_id, tracks.image_index[:, None] - 2)
    ahead = torch.isin(tracks.image_index + 1, skipped)
    behind = torch.isin(tracks.image_index - 1, skipped) & ~preceded[:, 0]
    near = tracks[torch.cat([ahead.nonzero(), behind.nonzero()])[:, 0]]
    if not len(near):
        return tracks
    guessed, safe = _interpolated(tracks, near, near.image_index + 1 - 2 * (torch.arange(len(near)) >= ahead.sum()))
    parts = [tracks, guessed[safe]]
    if len(rest := guessed[~safe]):
        seen = clip.look(rest.image_index, rest.boxes, rest.roll)
        rest = replace(_moved(rest, seen.points), roll=seen.roll, confidence=seen.confidence, inliers=seen.inliers)
        parts.append(rest[clip.strength(seen) >= faded * clip.strength(near)[~safe]])
    tracks = Tracks.cat(parts)
    return tracks[((tracks.image_index << 32) + tracks.track_id).argsort()]
