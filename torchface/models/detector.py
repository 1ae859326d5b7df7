"""The face detector: a two-class GLVQ on a learned feature pyramid."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor, nn

from torchface.errors import InputError, on_host
from torchface.io.checkpoint import Source, read_checkpoint, write_checkpoint
from torchface.models.inputs import Images, count_images, image_chunks
from torchface.models.results import Detections
from torchface.models.settings import DetectorSettings, building
from torchface.nn.embedding import Embedding
from torchface.nn.glvq import GLVQ, glvq_confidence
from torchface.nn.peaks import cell_centres, local_maxima, window
from torchface.nn.precision import no_autocast
from torchface.nn.pyramid import LEVELS, Pyramid

SMALLEST = 20
"""The network reads faces from this many pixels wide up to `SCALE_STEP` times that, with a margin at both ends."""
SCALE_STEP = 4
TYPICAL = 40.0
"""Sizes and shifts are regressed in this many pixels."""
MAX_FACES = 4096
CHUNK_PIXELS = 5_000_000
"""On the host, photos are taken in chunks of this size, and the network is given a quarter, to stay in the cache."""


class Detector(nn.Module):
    """Find faces at any roll.

    Args:
        min_face: the narrowest box to look for, in pixels. The default is `max(20, long side / 100)`.
            Doubling it makes the search four times smaller.
        threshold: the least score of a face; by default the checkpoint's.
        value_range: black and white in float images.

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
    ) -> None:
        super().__init__()
        self.settings = settings = settings or DetectorSettings()
        self.min_face, self.value_range = min_face, value_range
        self.threshold = settings.threshold if threshold is None else threshold
        self.info: dict[str, Any] = {}
        """Training data, terms and measured figures."""
        self._check()
        self.features = Embedding(settings.widths, settings.depths, settings.merges)
        self.glvq = GLVQ(self.features.channels, 2, settings.prototypes)
        self.regressor = nn.Linear(self.features.channels, 6)
        self.log_gain = nn.Parameter(torch.tensor(2.7))

    @classmethod
    def pretrained(cls, source: Source = "detector", **options: Any) -> Self:
        """Load the shipped detector or a checkpoint's path, frozen and in eval mode. `options` are the constructor's."""
        checkpoint = read_checkpoint(source, "detector")
        with building(checkpoint):
            settings, info = DetectorSettings(**checkpoint.description["settings"]), checkpoint.description["info"]
        with torch.random.fork_rng(devices=[]):
            model = cls(settings, **options)
        checkpoint.load_into(model)
        model.info = info
        return model.requires_grad_(False).eval()

    def save(self, path: Source) -> None:
        write_checkpoint(path, "detector", {"settings": asdict(self.settings), "info": self.info}, self.state_dict())

    def forward(self, images: Images) -> Detections:
        """`images` is `(C, H, W)`, `(B, C, H, W)` or a list of `(C, H, W)`; uint8 or float; grey or RGB."""
        parts, first = [], 0
        for chunk in image_chunks(images, self.value_range, CHUNK_PIXELS):
            chunk = chunk or [self.log_gain.new_zeros(0, 1, 1, 1)]
            found = self.search(Pyramid.build(chunk), chunk)
            parts.append((found.boxes, found.scores, found.roll, found.image_index + first))
            first += sum(count_images(batch) for batch in chunk)
        return Detections(*map(torch.cat, zip(*parts, strict=True)))

    def embed(self, grey: Tensor) -> Tensor:
        return self.features((grey - 0.45) * 4)

    def dense(self, grey: Tensor) -> tuple[Tensor, Tensor]:
        """GLVQ distances `(B, 2, h, w)`, and for each cell the shift to the centre, log size, and cosine and sine."""
        features = self.embed(grey)
        with no_autocast(features):
            boxes = self.regressor(features.permute(0, 2, 3, 1).to(self.regressor.weight.dtype))
        distances = self.glvq.dense(features)
        return distances, boxes.permute(0, 3, 1, 2).to(distances.dtype)

    def search(self, pyramid: Pyramid, batches: list[Tensor]) -> Detections:
        """The faces in `batches`, read from their pyramid, with one synchronisation for the number found."""
        self._check()
        parts, first = [], 0
        for batch in batches:
            count, _, height, width = batch.shape
            numbers = torch.arange(count, device=batch.device) + first
            levels = [self._candidates(pyramid, numbers, *level) for level in self._levels(height, width)]
            rows = self._suppress(torch.cat(levels, 1))
            parts.append((rows.flatten(0, 1), numbers[:, None].expand(-1, rows.shape[1]).flatten()))
            first += count
        rows, numbers = map(torch.cat, zip(*parts, strict=True))
        kept = (rows[:, 0] >= self.threshold).nonzero()[:, 0]
        scores, centres, sizes, cos, sin = rows.index_select(0, kept).split([1, 2, 2, 1, 1], 1)
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 1)
        return Detections(boxes, scores[:, 0], torch.atan2(sin, cos)[:, 0] * (180 / torch.pi), numbers[kept])

    def _check(self) -> None:
        if self.min_face is not None and not 5 <= self.min_face < torch.inf:
            raise InputError(f"min_face must be at least 5 pixels, not {self.min_face}")
        if not 0 <= self.threshold <= 1:
            raise InputError(f"threshold must lie in 0..1, not {self.threshold}")

    def _levels(self, height: int, width: int) -> Iterator[tuple[int, int, int, int, bool]]:
        """For each scale: its rows and columns, the photo's pixels in one of its pixels as a ratio, and if it is first.

        Whole numbers alone, so that an exported graph can work them out for any size.
        """
        if self.min_face is None:
            span, per = torch.sym_max(torch.sym_max(height, width), 100 * SMALLEST), 100 * SMALLEST
        else:
            span, per = round(self.min_face * 16), 16 * SMALLEST
        for level in range(6):
            rows, columns = height * per // span, width * per // span
            if level and isinstance(rows, int) and isinstance(columns, int) and min(rows, columns) < 16:
                return
            yield rows, columns, span, per, level == 0
            span = span * SCALE_STEP

    def _candidates(
        self, pyramid: Pyramid, numbers: Tensor, rows: int, columns: int, span: int, per: int, first: bool
    ) -> Tensor:
        """The peaks at one scale, `(B, M, 7)`: score, centre, size, and the cosine and sine of the roll."""
        fits = torch.sym_min(rows, columns)
        rows, columns = torch.sym_max(rows, 16), torch.sym_max(columns, 16)
        size = max(CHUNK_PIXELS // 4 // (rows * columns), 1) if on_host(numbers) else None
        step = self.log_gain.new_ones((), dtype=torch.promote_types(self.log_gain.dtype, torch.float32)) * span / per
        halvings = [n for n in range(LEVELS) if isinstance(span, int) and span == per << n]
        peaks = []
        for part in numbers.split(size) if size else [numbers]:
            grey = pyramid.shrink(part, rows, columns, step, halvings[0] if halvings else None)
            distances, boxes = self.dense(grey)
            logits = (glvq_confidence(distances, 1) * self.log_gain.exp())[:, None]
            cells = logits.shape[2] * logits.shape[3]
            count = torch.sym_min(cells // 12 + 2, MAX_FACES)
            values, places = local_maxima(logits, count)
            x, y = ((centre + 0.5) * self.features.stride for centre in cell_centres(logits))
            boxes = torch.cat([boxes[:, :1] * TYPICAL + x, boxes[:, 1:2] * TYPICAL + y, boxes[:, 2:]], 1)
            centres, sizes, turn = window(logits, places).mean(boxes).split(2, 2)
            sizes = sizes.clamp_max(3).exp() * TYPICAL
            usable = (sizes.amin(2, keepdim=True) >= 0.75 * SMALLEST) & (values > -torch.inf)
            if not first:
                usable = usable & (torch.full_like(places, fits) >= 16)
            scores = torch.where(usable, values.sigmoid(), -1)
            peaks.append(torch.cat([scores, centres * step - 0.5, sizes * step, turn], 2))
        return torch.cat(peaks)

    def _suppress(self, rows: Tensor) -> Tensor:
        """Sort `(B, M, 7)` candidates by score, and give -1 to each whose centre is near that of a better one."""
        order = rows[..., 0].argsort(1, descending=True)
        rows = rows.gather(1, order[..., None].expand(-1, -1, 7))
        x, y, width, height = rows.detach()[..., 1:5].unbind(2)
        reach, rank = 0.45**2 * width * height, torch.arange(rows.shape[1], device=rows.device)
        gaps = (x[:, None] - x[..., None]).square_() + (y[:, None] - y[..., None]).square_()
        beaten = ((gaps < reach[:, None].maximum(reach[..., None])) & (rank < rank[:, None])).any(2)
        return torch.cat([rows[..., :1].masked_fill(beaten[..., None], -1), rows[..., 1:]], 2)
