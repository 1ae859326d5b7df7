"""Follow faces through a video."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.utils._pytree import tree_map
from torchvision.ops import box_iou

from torchface.errors import InputError
from torchface.models.between import fill_between
from torchface.models.clip import Clip
from torchface.models.inputs import Images, flat_boxes
from torchface.models.landmarker import Landmarker
from torchface.models.results import Detections, Tracks
from torchface.models.roster import Roster, boxes_of, strayed
from torchface.models.scout import scout
from torchface.models.smoothing import REACH, smooth
from torchface.nn.precision import no_autocast

_FADED = 0.6
"""A face is in doubt when its confidence falls to this share of what it was when the detector last saw it."""
_SURE = 0.5
"""A face that the detector misses is kept while its mean confidence is over this."""
_NO_FACE = 0.15
"""Under this mean confidence, a detection is a false alarm."""
_TWINS = 0.7
"""Two tracks with this IoU are on one face."""


def _given(boxes: Tensor) -> Detections:
    boxes, index = flat_boxes(boxes, None, 1, torch.device("cpu"))
    return Detections(boxes.float(), torch.ones(len(boxes)), torch.zeros(len(boxes)), index)


class Tracker:
    """Landmarks for the frames of one video, with an identity for each face. Call it with the frames in order.

    The detector runs now and then. In between, a face is looked for along a rough path, in many frames at once, so
    batches of frames are several times faster than single ones.

    Args:
        model: by default `Landmarker.pretrained()`. One with no detector follows only the boxes given to a call.
        detect_every: a new face is found within this many frames. When a face is in doubt, the detector runs at once.
        patience: a lost face that comes back near its last place within this many frames keeps its identity.
        smoothing: how much unsteadiness counts as noise; 0 leaves the points as they were found.
        every_frame: run the model on each frame. By default every other frame of a batch is interpolated, wherever the
            frames round it agree on the face's expression and path.

    >>> import torchface
    >>> Tracker()([torchface.read_image(torchface.SAMPLE)] * 3).track_id
    tensor([0, 0, 0])
    """

    def __init__(
        self,
        model: Landmarker | None = None,
        *,
        detect_every: int = 32,
        patience: int = 30,
        smoothing: float = 1.0,
        every_frame: bool = False,
    ) -> None:
        if not (isinstance(detect_every, int) and detect_every >= 1 and patience >= 0 and 0 <= smoothing < torch.inf):
            raise InputError("need a whole detect_every >= 1, patience >= 0 and a finite smoothing >= 0")
        self.model = Landmarker.pretrained() if model is None else model
        self.detect_every, self.patience, self.smoothing = detect_every, patience, smoothing
        self.every_frame = every_frame
        self.reset()

    def reset(self) -> None:
        """Forget every face, to start on another video. `frames` and `identities` count what has been seen."""
        self.frames = self.identities = 0
        self._due, self._span = 0, self.detect_every
        none, names = _given(torch.zeros(0, 4)), self.model.names
        self._roster = Roster.start(none, 0, len(names))
        blank = torch.zeros(0, len(names))
        marks = {"points": self._roster.anchor, "confidence": blank, "inliers": blank.bool()}
        self._recent = Tracks(**none._tensors(), **marks, names=names, track_id=none.image_index)

    def __call__(self, frames: Images, boxes: Tensor | None = None) -> Tracks:
        """The next `frames`: (T, C, H, W), a list, or one (C, H, W). `boxes` adds (n, 4) faces of the first."""
        clip = Clip(self.model, frames, self.frames)
        if boxes is not None:
            self._roster, self._due = self._roster.joined(_given(boxes), self.frames), self.frames
        elif self.model.detector is None and not self.frames:
            raise InputError("this model has no detector, so the first call needs boxes")
        with torch.inference_mode():
            tracks = self._track(clip, skip_first=self.frames > 0 and boxes is None)
        # Copies, since tensors from inference mode would be refused by autograd.
        return tree_map(lambda value: value.to(clip.frames[0].device if clip.frames else None, copy=True), tracks)

    def _track(self, clip: Clip, skip_first: bool) -> Tracks:
        start, end, parts = self.frames, self.frames + len(clip.frames), [self._recent]
        times = torch.arange(start, end)
        skipped = ((end - times) % 2 == 0) & (not self.every_frame)  # Never the last, which the next call builds on.
        skipped[:1] &= skip_first
        keys = times[~skipped]
        while len(keys):
            now = int(keys[0])
            if searched := now >= self._due:
                self._search(clip.frames[now - start], now)
            good, found = self._follow(clip, keys[keys < min(now + self._span, self._due)], searched)
            keys, parts = keys[good:], parts + found
        self.frames = end

        tracks = fill_between(Tracks.cat(parts), times[skipped], clip, _FADED)
        first, self._recent = len(self._recent), tracks[tracks.image_index >= end - REACH]
        size = (tracks.boxes[:, 2:] - tracks.boxes[:, :2]).mean(1)
        points = smooth(tracks.points, size, tracks.track_id, tracks.image_index, first, self.smoothing)
        return replace(tracks[first:], points=points, image_index=tracks.image_index[first:] - start)

    def _search(self, frame: Tensor, now: int) -> None:
        roster = self._roster[~self._roster.lost | (now - self._roster.time <= self.patience)]
        if self.model.detector is not None:
            roster = roster.joined(self.model.detector(frame).to("cpu", torch.float32), now)
        waiting = not len(roster) or roster.lost.any()
        self._roster, self._due = roster, now + max(1, self.detect_every // (4 if waiting else 1))

    def _follow(self, clip: Clip, times: Tensor, searched: bool) -> tuple[int, list[Tracks]]:
        """Look for the faces at these times. Give how many come before the first doubt, and the faces at those."""
        rows, count, now = (~self._roster.lost).nonzero()[:, 0], len(times), int(times[0])
        if not len(rows):
            return count, []
        live, each = self._roster[rows], times.repeat_interleave(len(rows))
        expected = live.expected(times)
        if count > 2:
            with no_autocast(expected):
                expected[..., :2] = expected[0, :, :2] + scout(clip, times, expected[0], live.speed)
        faces = clip.look(each, boxes_of(expected).flatten(0, 1), expected[..., 4].flatten())
        strength, confirmed = clip.strength(faces).view(count, -1), live.strength.isnan()
        live = live.anchored(faces.points[: len(rows)], strength[0])
        places = live.carried(faces)

        collapsed = ~(places[..., 2:4] >= 1).all(-1)
        twins = (box_iou(boxes_of(places), boxes_of(places)) > _TWINS).tril(-1).any(2)
        faded, lost = (strength < _FADED * live.strength) | twins | collapsed, torch.zeros_like(confirmed)
        if searched:  # The detector has had its say on the first frame, so that frame is settled.
            weak = (strength[0] < torch.where(confirmed, _NO_FACE, _SURE)) & (self.model.detector is not None)
            lost = (faded[0] & ~confirmed) | weak | collapsed[0]
        doubt = ((faded | strayed(places, expected)) & ~lost).any(1)
        doubt[0] &= not searched
        good = int((~doubt).cumprod(0).sum())

        # The run grows while the faces go where they were expected, so that little is worked out and thrown away.
        reached = int(times[min(good, count - 1)]) - now + 1
        self._span = max(self._span, 3 * reached // 2 + 2) if good == count else reached
        if not good:
            self._due = now
            return 0, []
        if (lost & (live.identity >= 0)).any() or lost.all():
            self._due = min(self._due, now + self.detect_every // 4)
        new = (live.identity < 0) & ~lost
        live = replace(live, identity=(self.identities + new.cumsum(0) - 1).where(new, live.identity))
        self.identities += int(new.sum())
        moved = live.moved(places[:good], times[:good])
        if lost.any():
            roster = self._roster.updated(rows, replace(live, lost=lost)).updated(rows[~lost], moved[~lost])
            self._roster = roster[roster.identity >= 0]
        else:
            self._roster = self._roster.updated(rows, moved)
        tracks = Tracks(**faces._tensors(), names=faces.names, track_id=live.identity.repeat(count))
        tracks = replace(
            tracks, boxes=boxes_of(places).flatten(0, 1), scores=live.score.repeat(count), image_index=each
        )
        return good, [tracks[(each <= times[good - 1]) & ~lost.repeat(count)]]
