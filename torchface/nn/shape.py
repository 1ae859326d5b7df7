"""A shape model that picks among candidates for each point."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchface.errors import InputError, check_shape
from torchface.nn.affine import fit_box, invert, transform
from torchface.nn.helmert import HelmertLMedS, fit_helmert
from torchface.nn.parts import most
from torchface.nn.precision import no_autocast, widen


class ShapeFit(NamedTuple):
    points: Tensor
    """(B, K, 2): the chosen candidate, or the model's own point where `inliers` is False."""
    inliers: Tensor
    """(B, K) bool."""
    confidence: Tensor
    """(B, K): the chosen candidate's confidence; 0 where none fits."""
    matrix: Tensor
    """(B, 2, 3), from the mean shape to the candidates' coordinates."""


class ShapeModel(nn.Module):
    """Choose the candidates that maximise `F = Σ confidence + weight · Σ sigmoid(-residual / length)`.

    Each round fits the mean shape to the chosen candidates by LMedS, bends it to the inliers along its modes, and
    swaps candidates. For a given fit, F is a sum with one term for each point, so all of the swaps that the paper
    makes in order of residual are made at once.

    Lengths are in the shape's units, where the longer side of the mean's box is 1.

    Args:
        mean: `(K, 2)`, in any units; or K, for a model that `fit` or a state dict will fill.
        modes: how many ways the shape may bend. They are zero until `fit` learns them.
        tolerance: a candidate with a larger residual is an outlier.
        reach: how far a true point may be from the mean shape. The LMedS fit, which is rigid, keeps those this near.
        min_confidence: a less confident candidate only nudges the shape, which supplies its point.

    >>> mean = torch.tensor([[0.0, 0], [1, 0], [2, 0], [0, 1], [1, 1], [2, 1]])
    >>> candidates = torch.stack([10 * mean, 10 * mean], 1)[None]
    >>> candidates[0, 5, 0] = 99.0
    >>> ShapeModel(mean)(candidates, torch.tensor([0.9, 0.8]).expand(1, 6, 2)).points[0, 5]
    tensor([20., 10.])
    """

    mean: Tensor
    modes: Tensor

    def __init__(
        self,
        mean: Tensor | int,
        modes: int = 0,
        *,
        tolerance: float = 0.1,
        reach: float = 0.05,
        weight: float = 2.0,
        length: float = 0.05,
        min_confidence: float = 0.0,
        rounds: int = 3,
        samples: int | str | None = None,
    ) -> None:
        super().__init__()
        if isinstance(mean, int):
            mean = torch.zeros(mean, 2)
        check_shape("mean", mean, "K", 2)
        if len(mean) < 2 or rounds < 1 or modes < 0 or min(tolerance, length) <= 0:
            raise InputError("need two or more points, rounds >= 1, modes >= 0, tolerance > 0 and length > 0")
        self.tolerance, self.weight, self.length = tolerance, weight, length
        self.reach, self.min_confidence, self.rounds = reach, min_confidence, rounds
        self.lmeds = HelmertLMedS(samples, min_scale=reach / 2.5)
        self.register_buffer("mean", _unit(widen(mean.detach())))
        self.register_buffer("modes", self.mean.new_zeros(modes, 2 * len(mean)))

    def forward(self, candidates: Tensor, confidence: Tensor) -> ShapeFit:
        """`candidates` is `(B, K, M, 2)`. `confidence` is `(B, K, M)` in [0, 1], or negative for an empty slot."""
        check_shape("candidates", candidates, "B", len(self.mean), "M", 2)
        check_shape("confidence", confidence, *candidates.shape[:3])
        confidence, mean = widen(confidence), widen(self.mean).expand(candidates.shape[0], -1, -1)
        candidates = torch.where(confidence[..., None] >= 0, widen(candidates), 0)
        score, choice = confidence.max(2, keepdim=True)
        score, basis = score[..., 0], self.basis()
        for _ in range(self.rounds):
            seen = score >= self.min_confidence
            usable = seen | ((score >= 0) & (seen.sum(1, keepdim=True) < 5))
            matrix, fits, _ = self.lmeds(_pick(candidates, choice), mean, usable)
            local = transform(matrix, candidates.flatten(1, 2)).reshape(candidates.shape)
            shape, rigid = mean, torch.linalg.vector_norm(_pick(local.detach(), choice) - mean, dim=2)
            # Unsure points have no vote in the rigid fit, but the bend needs them: one side's may all be unsure.
            fits = (fits | ~usable) & (rigid < most(float(self.reach), self.tolerance))
            for tolerance in (2 * self.tolerance, self.tolerance):  # the first fit may still hold an outlier
                shape = _bend(shape, _pick(local, choice), score * fits, basis)
                residuals = torch.linalg.vector_norm((local - shape[:, :, None]).detach(), dim=3)
                terms = confidence.detach() + self.weight * torch.sigmoid(residuals / -self.length)
                best, swap = torch.where((residuals < tolerance) & (confidence >= 0), terms, -1).max(2, keepdim=True)
                fits, choice = best[..., 0] >= 0, torch.where(best >= 0, swap, choice)
                score = confidence.gather(2, choice)[..., 0]
        shape = _bend(shape, _pick(local, choice), score * fits, basis)
        inliers, matrix = fits & (score >= self.min_confidence), invert(matrix)
        points = torch.where(inliers[..., None], _pick(candidates, choice), transform(matrix, shape))
        return ShapeFit(points, inliers, torch.where(fits, score, 0), matrix)

    def complete(self, shapes: Tensor) -> Tensor:
        """Fill the NaN points of `shapes` `(B, K, 2)`. Each needs two labelled points."""
        known = shapes.isfinite().all(2)
        mean = self.mean.expand_as(shapes)
        matrix = fit_helmert(mean, shapes, known)
        shape, local = mean, transform(invert(matrix), shapes.nan_to_num())
        shape = _bend(shape, local, known.to(local), self.basis(), steps=20)
        return torch.where(known[..., None], shapes, transform(matrix, shape))

    @torch.no_grad()
    def fit(self, shapes: Tensor, noise: float = 0.01) -> None:
        """Learn the mean and the modes from `shapes` `(N, K, 2)`, roughly upright, with NaN for missing points.

        Modes that move the shape by less than `noise` fade out.
        """
        check_shape("shapes", shapes, "N", len(self.mean), 2)
        shapes = shapes.to(self.mean)
        shapes = shapes[shapes.isfinite().all(2).sum(1) >= 2]
        known = shapes.isfinite().all(2)
        if not known.any(0).all():
            raise InputError(f"shapes never has point {int(known.any(0).long().argmin())} beside another point")
        fullest = shapes[known.sum(1) == known.sum(1).max()]
        mean = transform(invert(fit_box(fullest)), fullest).nanmean(0)
        for _ in range(10):  # Procrustes: fit the mean to each shape, then average what the inverses give
            shared = known & mean.isfinite().all(1)
            local = transform(invert(fit_helmert(mean.expand_as(shapes), shapes, shared)), shapes)
            local[shared.sum(1) < 2] = torch.nan
            mean = _unit(local.nanmean(0))
        if mean.isnan().any():
            raise InputError("shapes falls into groups that share fewer than two points")
        self.mean.copy_(mean)
        self.modes.zero_()
        # Each pass fills the missing points better. Modes come in a few at a time, or they would learn the filling.
        for rank in [min(2 ** (n // 6), len(self.modes)) for n in range(6 * (2 * len(self.modes)).bit_length())]:
            filled = self.complete(shapes)
            changes = (transform(invert(fit_helmert(mean.expand_as(filled), filled)), filled) - mean).flatten(1)
            variances, axes = torch.linalg.eigh((changes.T @ changes / len(changes)).double())
            variances = variances.clamp_min(0)
            modes = (axes * (variances / (variances + noise**2)).sqrt()).T.flip(0)[:rank]
            self.modes[: len(modes)] = modes

    def basis(self) -> Tensor:
        """`(R, 2K)` rows whose Gram matrix projects onto the model's shapes: any Helmert map of the mean, and modes."""
        centred = widen(self.mean) - self.mean.mean(0)
        x, y = centred.unbind(1)
        one, zero = torch.ones_like(x), torch.zeros_like(x)
        rigid = torch.stack([x, y, -y, x, one, zero, zero, one]).unflatten(0, (4, 2)).mT.flatten(1)
        return torch.cat([F.normalize(rigid, dim=1), widen(self.modes)])


def _unit(shape: Tensor) -> Tensor:
    return transform(invert(fit_box(shape[None])), shape[None])[0].contiguous()


def _pick(candidates: Tensor, choice: Tensor) -> Tensor:
    return candidates.gather(2, choice[..., None].expand(-1, -1, 1, 2))[:, :, 0]


def _bend(shape: Tensor, points: Tensor, weights: Tensor, basis: Tensor, steps: int = 4) -> Tensor:
    """Move `shape` towards the weighted least-squares fit to `points`: blend the two, project, and repeat."""
    # The root lets a guess at a covered point count for something: it is better than the mean shape's.
    weights = torch.where(
        weights > 0, (weights / weights.amax(1, keepdim=True).clamp_min(1e-6)).clamp_min(1e-9).sqrt(), 0
    )
    flat, points, weights = shape.flatten(1), points.flatten(1), torch.stack([weights, weights], 2).flatten(1)
    with no_autocast(flat):
        for _ in range(steps):
            flat = flat.lerp(points, weights) @ basis.T @ basis
    return flat.unflatten(1, (-1, 2))
