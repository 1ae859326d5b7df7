"""The tracker's logic is tested on a model that finds white squares, so that the right answer is known exactly."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from torchface.errors import InputError
from torchface.io.images import read_image
from torchface.models.landmarker import Landmarker
from torchface.models.results import Detections, Faces, Tracks
from torchface.models.tracker import Tracker
from torchface.nn import ShapeModel

CORNERS = torch.tensor([[-10.0, -10.0], [10.0, -10.0], [10.0, 10.0], [-10.0, 10.0]])


class Squares:
    names, value_range, shape = ("a", "b", "c", "d"), (0, 1), ShapeModel(CORNERS)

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
    assert model.searches == 2 and model.looks < 0.8 * 128


@settings(max_examples=15)
@given(st.integers(1, 40), st.floats(0.0, 0.06), st.integers(1, 20), st.booleans())
def test_any_batching_follows_a_swerving_face(batch, pace, every, every_frame):
    angles = [pace * t * (1 + every_frame) for t in range(40)]
    path = [(130 + round(70 * math.sin(angle)), 50 + round(20 * math.cos(angle))) for angle in angles]
    found = follow(film(path), batch, detect_every=every, every_frame=every_frame)
    torch.testing.assert_close(torch.tensor(found), torch.tensor([path]), atol=0 if every_frame else 1, rtol=0)


@pytest.mark.parametrize("at", [10, 11])
def test_a_jolt_is_not_interpolated(at):
    path = [(40, 30)] * at + [(46, 30)] * (24 - at)
    assert follow(film(path)) == [path]


def test_a_change_of_shape_is_not_interpolated():
    class Blinking(Squares):
        def __call__(self, frames, boxes, *, image_index, roll):
            faces = super().__call__(frames, boxes, image_index=image_index, roll=roll)
            shut = torch.tensor([frames[number].max() < 255 for number in image_index])
            faces.points[shut, :2, 1] += 1.5
            faces.points[shut, 2:, 1] -= 1.5
            return faces

    frames = film([(40, 30)] * 24)
    frames[10:12] //= 2
    tracks = Tracker(Blinking())(frames)
    torch.testing.assert_close(tracks.point("a")[:, 1], 20 + 1.5 * (frames.amax((1, 2, 3)) < 255), atol=0.1, rtol=0)


@pytest.mark.parametrize("batch", [1, 7, 64])
def test_new_faces_are_found_and_lost_ones_dropped(batch):
    leaves, comes = [(40, 30)] * 21 + [None] * 27, [None] * 5 + [(200, 60)] * 43
    first, second = follow(film(leaves, comes), batch, detect_every=8)
    assert first == leaves and second[:5] == comes[:5] and second[5 + 8 :] == comes[5 + 8 :]


def test_a_cut_is_followed_at_once():
    before, after = [(40, 30)] * 5 + [None] * 5, [None] * 5 + [(200, 60)] * 5
    assert follow(film(before, after)) == [before, after]


@pytest.mark.parametrize(("patience", "identities"), [(30, 1), (4, 2)])
def test_a_face_that_comes_back_soon_keeps_its_identity(patience, identities):
    paths = follow(film([(40, 30)] * 5 + [None] * 8 + [(43, 30)] * 20), patience=patience)
    assert len(paths) == identities and paths[-1][-1] == (43, 30)
    assert not any(any(path[5:13]) for path in paths)


def test_a_detection_with_no_confident_points_is_no_track():
    model = Squares()
    model.detector = lambda frame: Squares().detector(film([(40, 30)], [(200, 60)])[0])
    tracker = Tracker(model, detect_every=4)
    tracks = tracker(film([(200, 60)] * 20))
    assert tracks.track_id.tolist() == [0] * 20 and tracker.identities == 1
    assert not tracks.points.is_inference()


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


def test_bad_input():
    frames = film([(40, 30)] * 3)
    with pytest.raises(InputError, match="channels come last"):
        Tracker(Squares())(frames.permute(0, 2, 3, 1))
    with pytest.raises(InputError, match=r"frames\[1\] must have shape \(1, 100, 260\)"):
        Tracker(Squares())([frames[0], frames[1, :, :50], frames[2]])
    with pytest.raises(InputError, match="as_image"):
        Tracker(Squares())(frames.numpy())
    with pytest.raises(InputError, match="detect_every"):
        Tracker(Squares(), detect_every=0)
