"""The nose tip: the lowest lit pixel of the bright area nearest to a point below the middle of the face."""

import torch
from torch import Tensor

from torchface.models.contours.frame import Window, pair
from torchface.models.contours.pulses import PULSES, tones

_WINDOW = Window(-0.375, 0.1875, 0.375, 1.125, 32)
_RIDGE = 2  # half the width of the strip that is followed down, in pixels; any wider and it strays onto a cheek


def lowest_lit(pulses: Tensor, distance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Go to the lit pixel of least `distance` in each (..., H, W) boolean pulse, then down while the strip is lit.

    Returns the column and the row reached, and the distance to the first pixel, each (...,).

    >>> pulse = torch.zeros(9, 5, dtype=torch.bool)
    >>> pulse[1:4] = pulse[6:] = True
    >>> lowest_lit(pulse, torch.hypot(torch.arange(5.0) - 2, torch.arange(9.0)[:, None]))
    (tensor(2), tensor(3), tensor(1.))
    """
    height, width = pulses.shape[-2:]
    nearest, place = distance.where(pulses, 1e3).flatten(-2).min(-1)
    column, row = place % width, place // width
    aside = (torch.arange(width, device=place.device) - column[..., None]).abs() > _RIDGE
    rows = torch.arange(height, device=place.device)
    stops = ~(pulses | aside[..., None, :]).all(-1) & (rows > row[..., None])
    return column, rows.where(stops, height).amin(-1) - 1, nearest


def nose_tip(times: Tensor, face: Tensor, fixed: int | None = None) -> tuple[Tensor, Tensor]:
    """The (N, 2) tip and its (N,) pulse, from a close-up's firing times and the (N, P, 2) face contour.

    Every pulse offers a tip. The one chosen has the most light above it and the most shadow below, near the usual
    height.
    """
    times = _WINDOW.cut(times)
    x, y = _WINDOW.grid(times)
    # Hair moves the box's centre, so the start is halfway to where the framing expects it.
    centre = (face.amin(1) + face.amax(1)) / 2
    left, top = (centre + pair(0.02, 0.47, centre)).div(2).T[..., None, None, None]
    numbers = torch.arange(*((2, PULSES) if fixed is None else (fixed, fixed + 1)), device=times.device)
    column, row, nearest = lowest_lit(times <= numbers[:, None, None] + 0.5, (x - left).square() + (y - top).square())
    across, down = x[column], y[:, 0][row]

    light = (torch.exp(-0.5 * ((x - across[..., None]) / 0.13).square())) @ tones(times[:, 0]).mT  # (N, pulses, h)
    under = y[:, 0] - down[..., None]
    step = torch.exp(-0.5 * ((under + 0.12) / 0.06).square()) - 0.9 * torch.exp(
        -0.5 * ((under - 0.045) / 0.05).square()
    )
    best = ((light * step).sum(2) / 46 - 9 * (down - 0.58).square() - 1.6 * nearest).argmax(1, keepdim=True)
    return torch.cat([across.gather(1, best), down.gather(1, best)], 1), numbers[best[:, 0]]
