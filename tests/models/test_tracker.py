"""The tracker's logic is tested on a model that finds white squares, so that the right answer is known exactly."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from torchface.errors import InputError
from torchface.io.images import read_image
from torchface.models.landmarker import Landmarker
from torchface.models.results import Detections, Faces
from torchface.models.tracker import Tracker, Tracks

CORNERS = torch.tensor([[-10.0, -10.0], [10.0, -10.0], [10.0, 10.0], [-10.0, 10.0]])


class Squares:
    names = ("a", "b", "c", "d")

    def __init__(self):
        self.searches = self.looks = 0

    def centres(self, frame):
        parts, count = ndimage.label(frame[0].numpy())
        return torch.tensor(ndimage.center_of_mass(parts > 0, parts, range(1, count + 1))).float().view(-1, 2).flip(1)

    def detector(self, frame):
        self.searches += 1
        centres = self.centres(frame)
        ones = torch.ones(len(centres))
        return Detections(torch.cat([centres - 10, centres + 10], 1), ones, 0 * ones, 0 * ones.long())

    def __call__(self, frames, boxes, *, image_index, roll):
        """Finds a square within 8 px of a box's centre. Otherwise it answers with the box, and no confidence."""
        self.looks += len(boxes)
        centres, seen = (boxes[:, :2] + boxes[:, 2:]) / 2, torch.zeros(len(boxes), 4, dtype=torch.bool)
        for row, number in enumerate(image_index):
            for centre in self.centres(frames[number]):
                if (centre - centres[row]).norm() < 8:
                    centres[row], seen[row] = centre, True
        return Faces(boxes, roll * 0 + 1, roll, image_index, centres[:, None] + CORNERS, 1.0 * seen, seen, self.names)


def film(*paths):
    """Each path has a square's x, y in every frame, or None."""
    frames = torch.zeros(len(paths[0]), 1, 100, 260, dtype=torch.uint8)
    for path in paths:
        for frame, place in zip(frames, path, strict=True):
            if place:
                frame[:, place[1] - 9 : place[1] + 10, place[0] - 9 : place[0] + 10] = 255
    return frames


def follow(frames, batch=32, model=None, **options):
    """For each identity, its centre in each frame."""
    tracker, paths = Tracker(model or Squares(), smoothing=0, **options), {}
    for first, part in enumerate(frames.split(batch)):
        tracks = tracker(part)
        assert torch.allclose(tracks.boxes.view(-1, 2, 2).mean(1), tracks.points.mean(1), atol=1e-3)
        for identity, number, points in zip(tracks.track_id, tracks.image_index, tracks.points, strict=True):
            path = paths.setdefault(int(identity), [None] * len(frames))
            path[first * batch + number] = tuple(points.mean(0).round().int().tolist())
    return list(paths.values())


def test_passing_faces_keep_their_identities_with_few_searches():
    paths, model = ([(20 + 3 * t, 30) for t in range(64)], [(220 - 3 * t, 55) for t in range(64)]), Squares()
    assert follow(film(*paths), model=model) == list(paths)
    assert model.searches == 4 and model.looks < 1.3 * 128


@given(st.integers(1, 40), st.floats(0.0, 0.13), st.integers(1, 20))
def test_any_batching_follows_a_swerving_face(batch, pace, every):
    path = [(130 + round(70 * math.sin(pace * t)), 50 + round(20 * math.cos(pace * t))) for t in range(40)]
    assert follow(film(path), batch, detect_every=every) == [path]


@pytest.mark.parametrize("batch", [1, 7, 64])
def test_new_faces_are_found_and_lost_ones_dropped(batch):
    leaves, comes = [(40, 30)] * 21 + [None] * 27, [None] * 5 + [(200, 60)] * 43
    assert follow(film(leaves, comes), batch) == [leaves, [None] * 16 + comes[16:]]


def test_a_cut_is_followed_at_once():
    before, after = [(40, 30)] * 5 + [None] * 5, [None] * 5 + [(200, 60)] * 5
    assert follow(film(before, after)) == [before, after]


@pytest.mark.parametrize(("patience", "identities"), [(30, 1), (4, 2)])
def test_a_face_that_comes_back_soon_keeps_its_identity(patience, identities):
    paths = follow(film([(40, 30)] * 5 + [None] * 8 + [(43, 30)] * 20), patience=patience)
    assert len(paths) == identities and paths[-1][-1] == (43, 30)
    assert not any(any(path[5:13]) for path in paths)


def test_without_a_detector_given_boxes_are_followed():
    model, frames = Squares(), film([(40 + 2 * t, 30) for t in range(40)])
    model.detector = None
    with pytest.raises(InputError, match="needs boxes"):
        Tracker(model)(frames)
    tracks = Tracker(model)(frames, torch.tensor([[30.0, 20, 50, 40]]))
    torch.testing.assert_close(tracks.points.mean(1)[:, 0], 40 + 2 * torch.arange(40.0), atol=0.02, rtol=0)


def test_no_faces_no_frames_and_reset():
    tracker = Tracker(Squares())
    assert tracker(film([None] * 3)).points.shape == tracker([]).points.shape == (0, 4, 2)
    tracker.reset()
    assert tracker(film([(40, 30)])[0]).track_id.tolist() == [0]
    assert (tracker.frames, tracker.identities) == (1, 1)


def test_a_real_face_is_followed_as_the_landmarker_finds_it(sample_path, device):
    model, image = Landmarker.pretrained(min_face=60).to(device), read_image(sample_path).to(device)
    frames = torch.stack([image[:, t : t + 256, 2 * t + 40 : 2 * t + 360] for t in range(20)])
    tracker = Tracker(model)
    tracks = Tracks.cat([tracker(frames[:13]), tracker(frames[13:]), tracker(torch.full_like(frames[:3], 90))])
    assert tracks.track_id.tolist() == [0] * 20 and tracks.points.device == frames.device
    assert (tracks.points - model(frames).points).norm(dim=-1).mean() < 1
    with pytest.raises(InputError, match="channels come last"):
        Tracker(model)(image.permute(1, 2, 0))
