"""Crops in which every face's landmarks lie on one template, as face recognisers and generators expect."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchface.errors import InputError, check_shape, on_host
from torchface.models.inputs import Images, count_images, image_chunks
from torchface.models.results import LAYOUTS, Faces
from torchface.nn.affine import invert, scale_of, transform
from torchface.nn.helmert import HelmertLMedS
from torchface.nn.parts import in_parts
from torchface.nn.precision import widen
from torchface.nn.pyramid import Pyramid
from torchface.points import indices

Template = Mapping[str, Sequence[float]] | Tensor

ARCFACE = {
    "right_pupil": (38.2946, 51.6963),
    "left_pupil": (73.5318, 51.5014),
    "nose_tip": (56.0252, 71.7366),
    "right_mouth_corner": (41.5493, 92.3655),
    "left_mouth_corner": (70.7299, 92.2041),
}
MAX_SIDE = 4096
_ARCFACE_SIDE = 112
_PHOTO_PIXELS = 1 << 21
_CROP_PIXELS = 1 << 15


class Aligned(NamedTuple):
    """One crop for each of N faces."""

    crops: Tensor
    """(N, C, height, width), in the images' dtype and range."""
    matrix: Tensor
    """(N, 2, 3) from a crop's x, y back to its image's."""

    def to_image(self, points: Tensor) -> Tensor:
        """Map (N, P, 2) points from the crops to the images."""
        return transform(self.matrix, points)

    def to_crop(self, points: Tensor) -> Tensor:
        """Map (N, P, 2) points from the images to the crops."""
        return transform(invert(self.matrix), points)


def resolve_template(template: Template | None, names: Sequence[str], size: Sequence[int]) -> tuple[list[str], Tensor]:
    """Check a template for faces with these `names`, and give its own names and its (P, 2) places in the crop."""
    if template is None:
        centred = torch.tensor(list(ARCFACE.values())) - (_ARCFACE_SIDE - 1) / 2
        scaled = centred * (min(size) / _ARCFACE_SIDE) + (torch.tensor(size[::-1]) - 1) / 2
        # The 13 core points have no nose tip, and the other four do well enough.
        rows = [row for row, name in enumerate(ARCFACE) if name in names or name != "nose_tip"]
        used, places = [list(ARCFACE)[row] for row in rows], scaled[rows]
    else:
        try:
            places = widen(torch.as_tensor([*template.values()] if isinstance(template, Mapping) else template))
        except (TypeError, ValueError, RuntimeError, OverflowError) as error:
            raise InputError(f"template must give an x and a y for each point: {error}") from error
        check_shape("template", places, "P", 2)
        if len(places) < 2 or (on_host(places) and not 0 < places.var(0).sum() < torch.inf):
            raise InputError("template must have two or more points that are finite and apart")
        layouts = {**LAYOUTS, len(names): names}
        if not isinstance(template, Mapping) and len(places) not in layouts:
            raise InputError(f"template has {len(places)} points and the faces {len(names)}: give a dict by name")
        used = list(template if isinstance(template, Mapping) else layouts[len(places)])
    indices(names, used)
    return used, places


def _spread(places: Tensor, mask: Tensor) -> Tensor:
    """(N,) the root mean square distance from their centre of the (P, 2) `places` that each row of `mask` keeps."""
    weights = (mask / mask.sum(1, keepdim=True).clamp_min(1))[..., None]
    return (weights * (places - (weights * places).sum(1, keepdim=True)).square()).sum((1, 2)).sqrt()


def _fit(faces: Faces, places: Tensor) -> Tensor:
    """(N, 2, 3) from crop to image: least squares, without the points that were supplied or are far out of place."""
    finite = faces.points.isfinite().all(-1)
    radius, seen = _spread(places, torch.ones_like(finite)).detach(), faces.inliers & finite
    # The nose and mouth alone would fix the scale worse than they do with the shape model's guess at the eyes.
    used = seen.where((_spread(places, seen) > 0.7 * radius)[:, None], finite)
    # In template radii, the floor keeps a point within 0.9 of its place, as the nose of a turned head is.
    search = HelmertLMedS("all" if len(places) < 16 else None, min_scale=0.36).to(places.device)
    radius = radius[:, None, None]
    return invert(search(faces.points, places / radius, used).matrix * radius)


def _warp(pyramid: Pyramid, index: Tensor, limits: Tensor | None, matrix: Tensor, size: Sequence[int]) -> Tensor:
    """(N, 1, *size) from the pyramid's images `index`, black past their (N, 2) widths and heights in `limits`."""
    step = scale_of(matrix.detach())
    # A crop's pixel is the mean of 2×2 samples at about twice its resolution. They close up when the crop enlarges.
    pair = (step - 1).clamp(0, 1)[:, None, None] * step.new_tensor([-0.25, 0.25])
    v, u = ((torch.arange(side, device=step.device)[:, None] + pair).flatten(1)[:, None] for side in size)
    x, y = (row[:, :1, None] * u + (row[:, 1:2, None] * v.mT + row[:, 2:, None]) for row in matrix.unbind(1))
    samples = pyramid.sample(index, x, y, 0.6 * step)
    if limits is not None:
        width, height = limits[..., None, None].unbind(1)
        samples = samples * ((x + 1).minimum(width - x).clamp(0, 1) * (y + 1).minimum(height - y).clamp(0, 1))[:, None]
    return torch.nn.functional.avg_pool2d(samples, 2)


def align(
    images: Images,
    faces: Faces,
    size: int | tuple[int, int] = _ARCFACE_SIDE,
    *,
    template: Template | None = None,
    repeat_edge: bool = False,
    value_range: tuple[float, float] = (0, 1),
) -> Aligned:
    """Antialiased crops of the `faces` that a landmarker found in `images`. Gradients reach the images and the points.

    Args:
        images: one (C, H, W) image, a batch or a list, as given to the landmarker.
        faces: N faces. Points that were supplied, or are far out of place, do not bend the fit.
        size: the crop's side, or its height and width.
        template: where points go, in the crop's pixels: `{name: (x, y)}`, or (P, 2) for all the faces' points or
            for the 5-, 13- or 68-point layout. The default is `ARCFACE`, scaled to `size`.
        repeat_edge: fill what lies outside the image with its edge instead of black.
        value_range: of float images.

    >>> points = 2 * torch.tensor([list(ARCFACE.values())])
    >>> one, seen = torch.ones(1), torch.ones(1, 5)
    >>> faces = Faces(torch.ones(1, 4), one, 0 * one, torch.tensor([0]), points, seen, seen.bool(), tuple(ARCFACE))
    >>> crops, matrix = align(torch.rand(3, 240, 320), faces)
    >>> crops.shape, matrix.round().abs().tolist()
    (torch.Size([1, 3, 112, 112]), [[[2.0, 0.0, 0.0], [0.0, 2.0, 0.0]]])
    """
    if not isinstance(faces, Faces):
        raise InputError(f"faces must be a landmarker's Faces, not {type(faces).__name__}")
    shape = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(shape) != 2 or not all(isinstance(side, int) and 0 < side <= MAX_SIDE for side in shape):
        raise InputError(f"size must be a side, or a height and a width, from 1 to {MAX_SIDE}, not {size!r}")
    chunks = image_chunks(images, value_range, _PHOTO_PIXELS)
    batches, count = next(chunks), count_images(images)
    if on_host(faces.image_index) and ((faces.image_index < 0) | (faces.image_index >= count)).any():
        raise InputError(f"faces.image_index reaches {int(faces.image_index.max())}, but there are {count} images")
    names, places = resolve_template(template, faces.names, shape)
    faces = faces.subset(names).to(batches[0].device if batches else faces.points.device)
    matrix = _fit(faces, places.to(widen(faces.points)))
    sources = [images] if isinstance(images, Tensor) else images
    channels = max((image.shape[-3] for image in sources), default=3)
    dtype = next((image.dtype for image in sources if image.is_floating_point()), torch.uint8)
    crops = matrix.new_zeros((len(faces), channels, *shape), dtype=dtype)
    low, high = (0.5, 255.5) if dtype == torch.uint8 else value_range  # The half rounds the cast.
    first = 0
    while batches and len(faces):
        sizes = torch.cat([matrix.new_tensor(batch.shape[:1:-1]).expand(len(batch), 2) for batch in batches])
        index, rows = faces.image_index - first, torch.arange(len(faces), device=matrix.device)
        if len(sizes) < count:
            rows = rows[(index >= 0) & (index < len(sizes))]
        parts = [part for (part,) in in_parts(_CROP_PIXELS, rows, cost=shape[0] * shape[1])]
        for channel in range(channels if len(rows) else 0):  # One at a time, so that a large photo needs less memory.
            pyramid = Pyramid.build([batch[:, channel % batch.shape[1], None] for batch in batches])
            for part in parts:
                warped = _warp(pyramid, index[part], None if repeat_edge else sizes[index[part]], matrix[part], shape)
                crops[part, channel] = (low + (high - low) * warped[:, 0]).to(dtype)
        first, batches = first + len(sizes), next(chunks, [])
    return Aligned(crops, matrix)
