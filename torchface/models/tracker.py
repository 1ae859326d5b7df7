"""Follow faces through a video."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torchvision.ops import box_iou

from torchface.errors import InputError
from torchface.models.inputs import Images, flat_boxes
from torchface.models.landmarker import Landmarker
from torchface.models.results import Detections, Faces, register_pytree
from torchface.models.roster import Roster, boxes_of, strayed
from torchface.models.smoothing import REACH, smooth

_FADED = 0.6
"""A face is in doubt when its confidence falls to this share of what it was when the detector last saw it."""
_SURE = 0.5
"""A face that the detector misses is kept while its mean confidence is over this."""
_TWINS = 0.7
"""Two tracks with this IoU are on one face."""


@dataclass(frozen=True, eq=False)
class Tracks(Faces):
    """The faces of a run of frames, by frame and then by identity. `image_index` is the frame's place in the call."""

    track_id: Tensor = field(kw_only=True)
    """(N,) int64, from 0 in order of appearance."""


register_pytree(Tracks)


def _given(boxes: Tensor) -> Detections:
    boxes, index = flat_boxes(boxes, None, 1, torch.device("cpu"))
    return Detections(boxes.float(), torch.ones(len(boxes)), torch.zeros(len(boxes)), index)


class Tracker:
    """Landmarks for the frames of one video, with an identity for each face. Call it with the frames in order.

    The detector runs now and then. In between, a face is looked for where it is heading, in many frames at once, so
    batches of frames are several times faster than single ones.

    Args:
        model: by default `Landmarker.pretrained()`. One with no detector follows only the boxes given to a call.
        detect_every: a new face is found within this many frames. When a face is in doubt, the detector runs at once.
        patience: a lost face that comes back near its last place within this many frames keeps its identity.
        smoothing: how much unsteadiness counts as noise; 0 leaves the points as they were found.

    >>> import torchface
    >>> Tracker()([torchface.read_image(torchface.SAMPLE)] * 3).track_id
    tensor([0, 0, 0])
    """

    def __init__(
        self, model: Landmarker | None = None, *, detect_every: int = 16, patience: int = 30, smoothing: float = 1.0
    ) -> None:
        if not (isinstance(detect_every, int) and detect_every >= 1 and patience >= 0 and 0 <= smoothing < torch.inf):
            raise InputError("need a whole detect_every >= 1, patience >= 0 and a finite smoothing >= 0")
        self.model = Landmarker.pretrained() if model is None else model
        self.detect_every, self.patience, self.smoothing = detect_every, patience, smoothing
        self.reset()

    def reset(self) -> None:
        """Forget every face, to start on another video. `frames` and `identities` count what has been seen."""
        self.frames = self.identities = 0
        self._due, self._span = 0, self.detect_every
        none, names = _given(torch.zeros(0, 4)), self.model.names
        self._roster = Roster.start(none, 0, 0, len(names))
        points, blank = self._roster.anchor, torch.zeros(0, len(names))
        self._recent = Tracks(
            none.boxes,
            none.scores,
            none.roll,
            none.image_index,
            points,
            blank,
            blank.bool(),
            names,
            track_id=none.image_index,
        )

    @torch.no_grad()
    def __call__(self, frames: Images, boxes: Tensor | None = None) -> Tracks:
        """The next `frames`: (T, C, H, W), a list, or one (C, H, W). `boxes` adds (n, 4) faces of the first."""
        if not isinstance(frames, list | tuple) and not (isinstance(frames, Tensor) and frames.ndim == 4):
            frames = [frames]  # type: ignore[list-item]  # The model checks it.
        if boxes is not None:
            self._join(_given(boxes))
        elif self.model.detector is None and not self.frames:
            raise InputError("this model has no detector, so the first call needs boxes")
        start, parts = self.frames, [self._recent]
        while (done := self.frames - start) < len(frames):
            if searched := self.frames >= self._due:
                self._search(frames[done])
            parts += self._follow(frames[done : done + min(self._span, self._due - self.frames)], searched)
        tracks, first = Tracks.cat(parts), len(self._recent)
        self._recent = tracks[tracks.image_index >= self.frames - REACH]
        size = (tracks.boxes[:, 2:] - tracks.boxes[:, :2]).mean(1)
        points = smooth(tracks.points, size, tracks.track_id, tracks.image_index, first, self.smoothing)
        tracks = replace(tracks[first:], points=points, image_index=tracks.image_index[first:] - start)
        return tracks.to(frames[0].device) if len(frames) else tracks

    def _join(self, found: Detections) -> None:
        roster = self._roster[self.frames - self._roster.time <= self.patience + 1]
        self._roster = roster.joined(found, self.identities, self.frames)
        self.identities += len(self._roster) - len(roster)

    def _search(self, frame: Tensor) -> None:
        if self.model.detector is not None:
            self._join(self.model.detector(frame).to("cpu", torch.float32))
        self._due = self.frames + max(1, self.detect_every // (4 if self._roster.lost.any() else 1))

    def _follow(self, frames: Images, searched: bool) -> list[Tracks]:
        """Look for the faces in these frames, and keep the results up to the first frame with a face in doubt."""
        rows, count = (~self._roster.lost).nonzero()[:, 0], len(frames)
        if not len(rows):
            self.frames += count
            return []
        live, index = self._roster[rows], torch.arange(count).repeat_interleave(len(rows))
        expected = live.expected(self.frames + torch.arange(count))
        boxes, roll = boxes_of(expected).flatten(0, 1), expected[..., 4].flatten()
        faces = self.model(frames, boxes, image_index=index, roll=roll).to("cpu", torch.float32)
        strength, confirmed = faces.confidence.mean(1).view(count, -1), live.strength.isnan()
        live = live.anchored(faces.points[: len(rows)], strength[0])
        places = live.carried(faces)

        collapsed = ~(places[..., 2:4] >= 1).all(-1)
        twins = (box_iou(boxes_of(places), boxes_of(places)) > _TWINS).tril(-1).any(2)
        faded, lost = (strength < _FADED * live.strength) | twins | collapsed, torch.zeros_like(confirmed)
        if searched:  # The detector has had its say on the first frame, so that frame is settled.
            weak = (strength[0] < _SURE) & (self.model.detector is not None)
            lost = (~confirmed & (faded[0] | weak)) | collapsed[0]
        doubt = ((faded | strayed(places, expected)) & ~lost).any(1)
        doubt[0] &= not searched
        good = int((~doubt).cumprod(0).sum())

        # The run grows while the faces go where they were expected, so that little is worked out and thrown away.
        self._span = max(self._span, min(2 * count, self.detect_every)) if good == count else good + 1
        if not good:
            self._due = self.frames
            return []
        if lost.any():
            self._due = min(self._due, self.frames + self.detect_every // 4)
        moved = live.moved(places[:good], self.frames + good - 1)
        self._roster = self._roster.updated(rows, replace(live, lost=lost)).updated(rows[~lost], moved[~lost])
        tracks = Tracks(**faces._tensors(), names=faces.names, track_id=live.identity.repeat(count))
        boxes, scores = boxes_of(places).flatten(0, 1), live.score.repeat(count)
        tracks = replace(tracks, boxes=boxes, scores=scores, image_index=self.frames + index)
        self.frames += good
        return [tracks[(index < good) & ~lost.repeat(count)]]
