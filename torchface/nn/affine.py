"""Affine maps of the plane as `(B, 2, 3)` matrices.

These use no matrix product, so neither autocast nor TensorFloat-32 can round a coordinate.
"""

import torch
from torch import Tensor


def helmert_matrix(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """The map `z -> (a + ib) z + (x + iy)`. Each argument is `(B,)`."""
    return torch.stack([a, -b, x, b, a, y], -1).unflatten(-1, (2, 3))


def transform(matrix: Tensor, points: Tensor) -> Tensor:
    """Map `(B, K, 2)` points.

    >>> transform(torch.tensor([[[0.0, -2.0, 1.0], [2.0, 0.0, 0.0]]]), torch.tensor([[[1.0, 0.0]]]))
    tensor([[[1., 2.]]])
    """
    x, y = points[:, None].unbind(-1)
    return (matrix[..., :1] * x + matrix[..., 1:2] * y + matrix[..., 2:]).mT.contiguous()


def compose(outer: Tensor, inner: Tensor) -> Tensor:
    """The map that applies `inner` and then `outer`."""
    product = outer[..., :1] * inner[:, :1] + outer[..., 1:2] * inner[:, 1:]
    return torch.cat([product[..., :2], product[..., 2:] + outer[..., 2:]], -1)


def invert(matrix: Tensor) -> Tensor:
    """The inverse map; zero where there is none."""
    a, b, x, c, d, y = matrix.flatten(1).unbind(1)
    determinant = a * d - b * c
    inverse = torch.stack([d, -b, b * y - d * x, -c, a, c * x - a * y], 1)
    return (inverse / torch.where(determinant == 0, torch.inf, determinant)[:, None]).unflatten(1, (2, 3))


def zoom(matrix: Tensor, factor: float) -> Tensor:
    """The map that scales by `factor` about the origin and then applies `matrix`."""
    return torch.cat([matrix[..., :2] * factor, matrix[..., 2:]], -1)


def reflect(matrix: Tensor) -> Tensor:
    """The map that swaps left and right and then applies `matrix`."""
    return torch.cat([-matrix[..., :1], matrix[..., 1:]], -1)


def scale_of(matrix: Tensor) -> Tensor:
    """`(B,)`: how much a Helmert map enlarges."""
    return torch.linalg.vector_norm(matrix[..., 0], dim=1)


def angle_of(matrix: Tensor) -> Tensor:
    """`(B,)`: how far a Helmert map turns, in degrees, clockwise in a picture."""
    return torch.atan2(matrix[:, 1, 0], matrix[:, 0, 0]) * (180 / torch.pi)


def bounds(points: Tensor) -> Tensor:
    """The xyxy box `(B, 4)` round `points` `(B, K, 2)`, passing over NaN."""
    missing = points.isnan()
    return torch.cat(
        [points.masked_fill(missing, torch.inf).amin(1), points.masked_fill(missing, -torch.inf).amax(1)], 1
    )


def fit_box(points: Tensor) -> Tensor:
    """The map from the square between -0.5 and 0.5 to the smallest upright square round `points` `(B, K, 2)`."""
    low, high = bounds(points).split(2, 1)
    size = (high - low).amax(1)
    return helmert_matrix(size, torch.zeros_like(size), *((low + high) / 2).unbind(1))
