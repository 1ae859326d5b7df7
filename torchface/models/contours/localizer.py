"""The contours of faces, from a portrait alone or from landmarks."""

import torch
from torch import Tensor, nn

from torchface.errors import InputError, check_finite, check_shape, on_host
from torchface.models.contours.frame import LEFT, TOP, UNIT, WHOLE, Outline, View, close_up, look
from torchface.models.contours.framing import Framing
from torchface.models.contours.guided import Guided
from torchface.models.contours.nose import nose_tip
from torchface.models.contours.outlines import MEAN_FACE, start_curves
from torchface.models.contours.portrait import Portrait
from torchface.models.contours.pulses import PULSES, pulse_network
from torchface.models.contours.result import Contours
from torchface.models.inputs import Images, count_images, image_chunks
from torchface.models.results import Faces
from torchface.models.surroundings import croppable
from torchface.nn.affine import compose, helmert_matrix, scale_of, transform
from torchface.nn.parts import in_parts
from torchface.nn.precision import no_autocast, widen
from torchface.nn.pyramid import Croppable, Pyramid

_ROWS_AT_ONCE = 16  # on a CPU: enough to share the cost of a snake's steps, few enough for the cache
_FRAMES = 25
_MIN_EYE_DISTANCE = 10  # pixels, without landmarks: any few pixels look like a face when enlarged


class ContourLocalizer(nn.Module):
    """Outline the face, mouth and eyes with a pulse-coupled network and snakes, after El Sayed, Yousef and Badawi.

    Args:
        face_pulse, nose_pulse, feature_pulse: the pulse, from 2 to 12, to use for the face, for the nose and for the
            mouth and eyes. By default each is chosen for each face, by what it lights.
        template: without landmarks, part each eye from its brow with an elliptical template.
        snakes: False leaves every snake at its start.
        min_likeness: without landmarks, how like a face a picture must be to count as `found`.
        value_range: of float images.

    >>> contours = ContourLocalizer()(torch.zeros(2, 3, 60, 80))
    >>> contours.mouth.shape, contours.found
    (torch.Size([2, 48, 2]), tensor([False, False]))
    """

    mean_face: Tensor

    def __init__(
        self,
        *,
        face_pulse: int | None = None,
        nose_pulse: int | None = None,
        feature_pulse: int | None = None,
        template: bool = True,
        snakes: bool = True,
        min_likeness: float = 2.5,
        value_range: tuple[float, float] = (0, 1),
    ) -> None:
        super().__init__()
        for name, number in (("face_pulse", face_pulse), ("nose_pulse", nose_pulse), ("feature_pulse", feature_pulse)):
            if number is not None and not (isinstance(number, int) and 2 <= number <= PULSES):
                raise InputError(f"{name} must be a whole number from 2 to {PULSES}, not {number!r}")
        self.face_pulse, self.nose_pulse, self.feature_pulse = face_pulse, nose_pulse, feature_pulse
        self.template, self.min_likeness, self.value_range = template, min_likeness, value_range
        self.network, self.framing = pulse_network(), Framing()
        self.portrait, self.guided = Portrait(snakes), Guided(snakes)
        self.register_buffer("mean_face", torch.tensor(MEAN_FACE))

    def forward(self, images: Images, faces: Faces | None = None, *, trace: bool = False) -> Contours:
        """Give one row for each of `faces`, or without them for each image, which is then taken to be a portrait.

        `images` is (C, H, W), (B, C, H, W) or a list of any sizes. `trace` adds the pulses and the snakes' evolution.
        """
        batches = [batch for chunk in image_chunks(images, self.value_range, 1 << 20) for batch in chunk]
        count = count_images(images)
        batches = batches or [self.mean_face.new_zeros(0, 1, 1, 1)]
        device = batches[0].device
        if device != self.mean_face.device:
            raise InputError(f"images are on {device}, but the localizer is on {self.mean_face.device}: use .to()")
        with no_autocast(batches[0]):
            like = widen(self.mean_face)
            if faces is None:
                index = torch.arange(count, device=device)
                sizes = [like.new_full((batch.shape[0],), batch.shape[dim]) for dim in (3, 2) for batch in batches]
                guide = torch.cat(sizes).unflatten(0, (2, count)).T
            else:
                _check_faces(faces, count, device)
                index, guide = faces.image_index, faces.points.to(like.dtype)
            source = Pyramid.build(batches) if faces is None else croppable(batches)
            names = None if faces is None else faces.names
            parts = [
                self._run(source, rows, guides, names, trace) for rows, guides in in_parts(_ROWS_AT_ONCE, index, guide)
            ]
            return Contours.cat(parts)

    def _run(
        self, images: Croppable, index: Tensor, guide: Tensor, names: tuple[str, ...] | None, trace: bool
    ) -> Contours:
        """`guide` is the (N, K, 2) points that `names` names, or without names the images' (N, 2) sizes."""
        if names is None:
            matrix, likeness = self.framing(images, index, guide)
            view = look(self.network, close_up(images, index, matrix))
            outlines, nose, nose_pulse = self._unguided(view, trace)
            found = (likeness >= self.min_likeness) & (scale_of(matrix) >= _MIN_EYE_DISTANCE)
        else:
            matrix, curves, nose = start_curves(guide, names, self.mean_face.to(guide.dtype))
            view = look(self.network, close_up(images, index, matrix))
            outlines = self.guided(view, curves, self.face_pulse, self.feature_pulse, trace)
            nose_pulse = torch.zeros_like(index)
            found = (scale_of(matrix) > 1) & (view.shade.amax((1, 2, 3)) - view.shade.amin((1, 2, 3)) > 1e-3)
        curves = torch.cat([outline.points for outline in outlines], 1)
        face, mouth, right_eye, left_eye = transform(matrix, curves.flatten(1, 2)).unflatten(1, (4, -1)).unbind(1)
        numbers = torch.cat([*(outline.pulse for outline in outlines), nose_pulse[:, None]], 1)
        extras = _trace(view, outlines, matrix) if trace else {}
        nose = transform(matrix, nose[:, None])[:, 0]
        return Contours(face, mouth, right_eye, left_eye, nose, found, index, numbers, **extras)

    def _unguided(self, view: View, trace: bool) -> tuple[list[Outline], Tensor, Tensor]:
        face = self.portrait.face(view, self.face_pulse, trace)
        nose, nose_pulse = nose_tip(view.times, face.points[:, 0], self.nose_pulse)
        mouth = self.portrait.mouth(view, face, nose, self.feature_pulse, trace)
        eyes = self.portrait.eyes(view, face, nose, self.feature_pulse, trace)
        if self.template:
            eyes = self.portrait.template(view, eyes)
        return [self.portrait.jaw(view, face, mouth, trace), mouth, eyes], nose, nose_pulse


def _check_faces(faces: Faces, count: int, device: torch.device) -> None:
    if not isinstance(faces, Faces):
        raise InputError(f"faces must be the Faces that a Landmarker returns, not {type(faces).__name__}")
    check_shape("faces.points", faces.points, "N", len(faces.names), 2)
    check_shape("faces.image_index", faces.image_index, faces.points.shape[0])
    if faces.points.device != device:
        raise InputError(f"faces are on {faces.points.device}, but images are on {device}")
    check_finite("faces.points", faces.points)
    if on_host(faces.image_index) and ((faces.image_index < 0) | (faces.image_index >= count)).any():
        raise InputError(f"faces.image_index must lie in 0..{count - 1}: pass the images that the faces came from")


def _trace(view: View, outlines: list[Outline], matrix: Tensor) -> dict[str, Tensor]:
    films = [
        torch.stack([frames[:, (frames.shape[1] - 1) * step // (_FRAMES - 1)] for step in range(_FRAMES)], 1)
        for frames, _ in outlines
    ]
    pixel = matrix.new_full((1,), 1 / UNIT)
    return {
        "stimulus": view.stimulus[:, 0],
        "pulses": view.times == torch.arange(1, PULSES + 1, device=matrix.device)[:, None, None],
        "evolution": WHOLE.to_pixels(torch.cat(films, 2)),
        "matrix": compose(matrix, helmert_matrix(pixel, 0 * pixel, LEFT + pixel / 2, TOP + pixel / 2)),
    }
