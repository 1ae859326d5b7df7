"""The face detector: a two-class GLVQ on a learned feature pyramid."""

import math
from dataclasses import asdict
from functools import reduce
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from torchface.errors import InputError, on_host
from torchface.io.checkpoint import Source, read_checkpoint, write_checkpoint
from torchface.models.inputs import Images, count_images, image_chunks
from torchface.models.proposals import (
    EMPTY,
    FAINTEST,
    MAX_FACES,
    MIDDLE,
    SMALLEST,
    Scale,
    boxes_of,
    in_photo,
    on_canvas,
    padded,
    roll_of,
    scales,
    suppress,
)
from torchface.models.replays import Replays
from torchface.models.results import Detections
from torchface.models.settings import DetectorSettings, reading_settings
from torchface.models.verifier import PLAUSIBLE, Verifier
from torchface.nn.embedding import Embedding
from torchface.nn.glvq import GLVQ, glvq_confidence
from torchface.nn.parts import cat, groups, in_parts, least, merged, most
from torchface.nn.peaks import local_maxima, window
from torchface.nn.precision import no_autocast, widen
from torchface.nn.pyramid import SCALE_PIXELS, Pyramid

TYPICAL = 40.0
"""Sizes and shifts are regressed in this many pixels."""
CHUNK_PIXELS = 10_000_000
"""On the host, photos are taken in chunks of this size, so that memory does not grow with the batch."""


class Cells(NamedTuple):
    distances: Tensor
    """(B, 2, h, w)"""
    logits: Tensor
    """(B, h, w)"""
    features: Tensor
    """(B, C, h, w), from which `Detector.regress` gives the boxes."""


class Detector(nn.Module):
    """Find faces at any roll.

    Args:
        min_face: the narrowest box to look for, in pixels. The default is `max(20, long side / 100)`.
            Doubling it makes the search four times smaller.
        threshold: the least score of a face; by default the checkpoint's.
        value_range: black and white in float images.
        cuda_graphs: on a GPU, record the work for sizes that recur and replay it, to save launching kernels.

    >>> import torchface
    >>> Detector.pretrained()(torchface.read_image(torchface.SAMPLE)).boxes.shape
    torch.Size([1, 4])
    """

    def __init__(
        self,
        settings: DetectorSettings | None = None,
        *,
        min_face: float | None = None,
        threshold: float | None = None,
        value_range: tuple[float, float] = (0, 1),
        cuda_graphs: bool = False,
    ) -> None:
        super().__init__()
        self.settings = settings = settings or DetectorSettings()
        self.min_face, self.value_range, self.replays = min_face, value_range, Replays(cuda_graphs)
        self.threshold = settings.threshold if threshold is None else threshold
        self.info: dict[str, Any] = {}
        """Training data, terms and measured figures."""
        self._check()
        self.features = Embedding(settings.widths, settings.depths, settings.merges)
        self.glvq = GLVQ(self.features.channels, 2, settings.prototypes)
        self.regressor = nn.Linear(self.features.channels, 6)
        self.log_gain = nn.Parameter(torch.tensor(2.7))
        self.verifier = Verifier() if settings.verifier else None

    @classmethod
    def pretrained(cls, source: Source = "detector", **options: Any) -> Self:
        """Load the shipped detector or a checkpoint, frozen and in eval mode. `options` are the constructor's."""
        checkpoint = read_checkpoint(source, "detector")
        with reading_settings(checkpoint):
            settings, info = DetectorSettings(**checkpoint.description["settings"]), checkpoint.description["info"]
        with torch.random.fork_rng(devices=[]):
            model = cls(settings, **options)
        checkpoint.load_into(model)
        model.info = info
        return model.requires_grad_(False).eval()

    def save(self, path: Source) -> None:
        settings = asdict(self.settings) | {"threshold": self.threshold}
        write_checkpoint(path, "detector", {"settings": settings, "info": self.info}, self.state_dict())

    def forward(self, images: Images) -> Detections:
        """`images` is `(C, H, W)`, `(B, C, H, W)` or a list of `(C, H, W)`; uint8 or float; grey or RGB."""
        parts, first = [], 0
        for chunk in image_chunks(images, self.value_range, CHUNK_PIXELS):
            chunk = chunk or [self.log_gain.new_zeros(0, 1, 1, 1)]
            found = self.search(Pyramid.build(chunk))
            parts.append((found.boxes, found.scores, found.roll, found.image_index + first))
            first += sum(count_images(batch) for batch in chunk)
        return Detections(*map(torch.cat, zip(*parts, strict=True)))

    def embed(self, grey: Tensor) -> Tensor:
        return self.features(torch.add(grey.new_full((), -4 * MIDDLE), grey, alpha=4))

    def dense(self, grey: Tensor) -> Cells:
        """What each cell of `(B, 1, H, W)` sees."""
        features = self.embed(grey)
        distances = self.glvq.dense(features)
        return Cells(distances, glvq_confidence(distances, 1) * self.log_gain.exp(), features)

    def regress(self, features: Tensor) -> Tensor:
        """`(..., C)` to `(..., 6)`: the shift to the centre, log width and height, and the roll's cosine and sine."""
        with no_autocast(features):
            return widen(self.regressor(features.to(self.regressor.weight.dtype)))

    def search(self, pyramid: Pyramid) -> Detections:
        """The faces in the pyramid's images, with one synchronisation for the number found."""
        self._check()
        rows, index = self.replays.for_images(self, self._reviewed, pyramid)
        kept = ((rows[:, 0].sigmoid() >= self.threshold) & (rows[:, 0] > EMPTY)).nonzero()[:, 0]
        if len(pyramid.batches) > 1:
            kept = kept[index[kept].argsort(stable=True)]
        rows = rows.index_select(0, kept)
        return Detections(boxes_of(rows), rows[:, 0].sigmoid(), roll_of(rows), index.index_select(0, kept))

    def _reviewed(self, pyramid: Pyramid) -> list[Tensor]:
        """All candidates `(M, 7)`, after suppression and second looks, and their images' numbers."""
        tables, numbers = self._candidates(pyramid), pyramid.numbers()
        parts, looks = [], [table.shape[1] // 80 + 2 for table in tables]
        for group in groups([[count] for count in looks]):
            size = reduce(most, (tables[n].shape[1] for n in group))
            rows, index = cat([padded(tables[n], size) for n in group]), cat([numbers[n] for n in group])
            rows = cat([suppress(part) for (part,) in in_parts(500_000, rows, cost=size**2)])
            if self.verifier is not None:
                rows = self.verifier.review(pyramid, index, rows, looks[group[0]])
            parts.append((rows.flatten(0, 1), index[:, None].expand(-1, size).flatten()))
        return [cat(column) for column in zip(*parts, strict=True)]

    def _check(self) -> None:
        if self.min_face is not None and not 5 <= self.min_face < torch.inf:
            raise InputError(f"min_face must be at least 5 pixels, not {self.min_face}")
        if not 0 <= self.threshold <= 1:
            raise InputError(f"threshold must lie in 0..1, not {self.threshold}")

    def _candidates(self, pyramid: Pyramid) -> list[Tensor]:
        """Each batch's peaks at every scale, as rows `(B, M, 7)`. Equal canvases are searched together."""
        batches = pyramid.batches
        jobs = [(n, scale) for n, batch in enumerate(batches) for scale in scales(batch.size, self.min_face)]
        found: list[list[Tensor]] = [[] for _ in batches]
        dtype = widen(self.log_gain).dtype
        for group in groups([(scale.rows, scale.columns) for _, scale in jobs]):
            alike = [jobs[job] for job in group]
            canvas = alike[0][1]
            greys = (
                on_canvas(grey, scale)
                for n, scale in alike
                for grey in pyramid.shrink(n, scale.pitch, scale.filled, dtype)
            )
            parts = merged(greys, SCALE_PIXELS, canvas.rows * canvas.columns)
            rows = cat([self._peaks_if_needed(grey, canvas) for grey in parts])
            for (n, scale), part in zip(alike, rows.split([batches[n].images for n, _ in alike]), strict=True):
                found[n].append(in_photo(part, scale, batches[n].size))
        return [torch.cat(each, 1) for each in found]

    def _peaks_if_needed(self, grey: Tensor, scale: Scale) -> Tensor:
        """A graph for any size of photo holds every scale, and skips those that this photo is too small for."""
        if isinstance(scale.room, int):
            return self.peaks(grey, scale.candidates)
        none = grey.new_full((grey.shape[0], scale.candidates, 7), EMPTY)
        rows: Tensor = torch.cond(scale.room >= 0, lambda: self.peaks(grey, none.shape[1]), lambda: none.clone())
        return rows

    def peaks(self, grey: Tensor, count: int) -> Tensor:
        """The best candidates `(B, count, 7)` of `(B, 1, H, W)`, in pixels from its corner."""
        _, logits, features = self.dense(grey)
        values, places = local_maxima(logits[:, None], count)
        needed = math.log(most(self.threshold, 1e-9) / most(1 - self.threshold, 1e-9))
        faintest = most(FAINTEST, least(needed, PLAUSIBLE))
        if on_host(values) and count == MAX_FACES and (values[:, -1] > 0).any():
            raise InputError(f"an image has over {MAX_FACES:,} faces: raise min_face, or cut it into tiles")
        if on_host(values):  # most of the budget is too faint, and the host can see that for free
            live = int((values > faintest).any(0).sum())
            values, places = values[:, :live], places[:, :live]
        around = window(logits[:, None], places)
        shift, sizes, turn = self.regress(around.mean(features)).split(2, 2)
        centres = (around.centre[:, :, 0] + 0.5) * self.features.stride + shift * TYPICAL
        sizes = sizes.clamp_max(3).exp() * TYPICAL
        usable = (sizes.amin(2, keepdim=True) >= 0.75 * SMALLEST) & (values > faintest)
        return padded(torch.cat([values.where(usable, EMPTY), centres, sizes, turn], 2), count)
