"""The detector's second look at its doubtful candidates."""

import torch
from torch import Tensor, nn

from torchface.errors import on_host
from torchface.models.glance import Glance, box_frames
from torchface.models.proposals import boxes_of, by_score, roll_of
from torchface.nn.glvq import GLVQ, glvq_confidence
from torchface.nn.parts import amended, cat, in_parts
from torchface.nn.pyramid import Pyramid

# Logits of the search.
PLAUSIBLE = 0.0
"""A second look hardly ever saves a candidate with less."""
DOUBTFUL = 1.5
"""Where a second look tells most."""
SURE = 2.5
"""An upright candidate with more needs no second look."""

PRIOR = -0.5
"""Added to the verifier's evidence: it learns from as many faces as false peaks, and photos have more of those."""
HOPELESS = -2.0
"""With a lower logit after the second look, another view of the crop would not make a face of it."""
USUAL = 6.0
"""What a second look adds to a clear face's logit. One that needs none gets this, so that scores stay in order."""
UPRIGHT = 3.0
"""The evidence that a unit of a roll's cosine is worth, in the crop or in the photo, between two ways up."""


class Verifier(Glance):
    """A second opinion on a detection, seen upright with the head and shoulders round it."""

    crop = 64
    margin = 2.0

    def __init__(self) -> None:
        super().__init__([1.0, 0.0], (32, 64, 96), (1, 2, 2))
        self.glvq = GLVQ(self.hidden.out_features, 2, 4)
        self.log_gain = nn.Parameter(torch.tensor(2.3))

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """The evidence `(N,)` for a face, as a logit, and the cosine and sine `(N, 2)` of the roll that is left."""
        features, turn = self.look(crops)
        return glvq_confidence(self.glvq(features)) * self.log_gain.exp(), turn

    def review(self, pyramid: Pyramid, numbers: Tensor, rows: Tensor, count: int) -> Tensor:
        """Look again at up to `count` of the candidates `(B, M, 7)` of each of the images `numbers`, and sort them."""
        (logits, cos, sin), size = (rows[..., column] for column in (0, 5, 6)), rows.shape[1]
        sure = (logits > SURE) & (cos > 2 * sin.abs())
        doubted = (logits > PLAUSIBLE) & ~sure
        rows = torch.cat([(logits + USUAL * sure)[..., None], rows[..., 1:]], 2)
        if on_host(rows) and not doubted.any():
            return by_score(rows)
        chosen = (logits - DOUBTFUL).abs().where(doubted, torch.inf).topk(count, 1, largest=False).indices
        chosen = (chosen + torch.arange(rows.shape[0], device=rows.device)[:, None] * size).flatten()
        rows = rows.flatten(0, 1)

        def look(*columns: Tensor) -> list[Tensor]:
            return [cat([self._reviewed(pyramid, *part) for part in in_parts(32, *columns)])]

        (after,) = amended(doubted.flatten()[chosen], look, [rows[chosen]], numbers[chosen // size])
        return by_score(rows.index_put((chosen,), after).unflatten(0, (-1, size)))

    def _reviewed(self, pyramid: Pyramid, rows: Tensor, index: Tensor) -> Tensor:
        crops = self.cut(pyramid, index, box_frames(boxes_of(rows), roll_of(rows)))
        (evidence, turn), up = self(crops), rows[:, 5:]
        prior, upright = rows[:, 0] + PRIOR, up[:, 0] > up[:, 1].abs()
        evidence, turn = amended(prior + evidence > HOPELESS, self._other_view, [evidence, turn], up, upright, crops)
        (cos, sin), (more_cos, more_sin) = up.unbind(1), turn.unbind(1)
        turned = torch.stack([cos * more_cos - sin * more_sin, sin * more_cos + cos * more_sin], 1)
        # Most faces are upright, so where the search says that and the second look flatly differs, the search wins.
        turned = torch.where((upright & (more_cos < 0))[:, None], up, turned)
        return torch.cat([(prior + evidence)[:, None], rows[:, 1:5], turned], 1)

    def _other_view(self, evidence: Tensor, turn: Tensor, up: Tensor, upright: Tensor, crops: Tensor) -> list[Tensor]:
        """An upright face is also seen in a mirror, and the evidence is averaged.

        Any other is seen turned over, since a beard can pass for hair, and the likelier view gives the roll.
        """
        mirrored = crops.flip(3)
        other_evidence, other_turn = self(mirrored.where(upright[:, None, None, None], mirrored.flip(2)))
        turned_over = ~upright & (other_evidence - evidence + UPRIGHT * (other_turn - turn - up)[:, 0] > 0)
        return [evidence + upright * (other_evidence - evidence) / 2, (-other_turn).where(turned_over[:, None], turn)]
