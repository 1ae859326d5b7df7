"""From a crop to GLVQ confidence maps, and from the maps to candidates for each point."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchface.errors import InputError
from torchface.models.settings import LandmarkerSettings
from torchface.nn.embedding import Embedding
from torchface.nn.glvq import GLVQ, glvq_confidence
from torchface.nn.gradients import GradientFeatures
from torchface.nn.peaks import local_maxima, window
from torchface.nn.precision import no_autocast
from torchface.nn.pyramid import standardize


class Maps(NamedTuple):
    distances: Tensor
    """(N, K, 2, n, n)"""
    confidence: Tensor
    """(N, K, n, n) in [-1, 1]."""
    offsets: Tensor | None
    """(N, 2 K, n, n): from each cell to each point, in cells; x for all the points, and then y."""


class CandidateFinder(nn.Module):
    """Features, and one two-class GLVQ for each point. The maps are centred on the frame."""

    calibration: Tensor

    def __init__(self, num_points: int, settings: LandmarkerSettings) -> None:
        super().__init__()
        self.features: Embedding | GradientFeatures
        self.offsets: nn.Linear | None = None
        if settings.features == "embedding":
            self.features = Embedding(settings.widths, settings.depths, settings.merges)
            self.offsets = nn.Linear(self.features.channels, 2 * num_points)
            nn.init.zeros_(self.offsets.weight)
        elif settings.features == "gradients":
            self.features = GradientFeatures()
        else:
            raise InputError(f"features must be 'embedding' or 'gradients', not {settings.features!r}")
        channels, self.count = self.features.channels, settings.candidates
        self.glvq = GLVQ(channels, 2, settings.prototypes, groups=num_points, kernel_size=settings.kernel)
        self.pitch = self.features.stride * settings.margin / settings.crop
        """From one cell to the next, in frames."""
        self.log_gain = nn.Parameter(torch.tensor(3.4))
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))

    def ticks(self, maps: Tensor) -> Tensor:
        """The centres of the cells along a side of `maps`, in the frame."""
        size = maps.shape[-1]
        return (torch.arange(size, device=maps.device, dtype=maps.dtype) - (size - 1) / 2) * self.pitch

    def embed(self, crops: Tensor) -> Tensor:
        return self.features(standardize(crops))

    def forward(self, crops: Tensor) -> Maps:
        features = self.embed(crops)
        distances = self.glvq.dense(features)
        confidence = glvq_confidence(distances, 2)
        if self.offsets is None:
            return Maps(distances, confidence, None)
        with no_autocast(features):
            weight = self.offsets.weight[..., None, None]
            return Maps(distances, confidence, F.conv2d(features.to(weight.dtype), weight, self.offsets.bias))

    def read(self, maps: Maps, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The sub-cell points `(N, M, K, 2)` and the logits `(N, M, K)` of the peaks at `cells` `(N, M, K)`."""
        around = window(maps.confidence * self.log_gain.exp(), cells)
        points = around.centre
        if maps.offsets is not None:
            points = points + torch.stack([around.mean(along) for along in maps.offsets.chunk(2, 1)], 3)
        return (points - (maps.confidence.shape[-1] - 1) / 2) * self.pitch, around.logit

    def candidates(self, maps: Maps) -> tuple[Tensor, Tensor]:
        """Points `(N, K, M, 2)` in the frame, and their confidence `(N, K, M)` in [0, 1]; -1 for an empty slot."""
        values, cells = local_maxima(maps.confidence, self.count)
        points, logits = self.read(maps, cells)
        confidence = torch.sigmoid(logits * self.calibration[0] + self.calibration[1])
        return points.transpose(1, 2), torch.where(values > -torch.inf, confidence, -1).mT
