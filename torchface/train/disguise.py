"""What faces wear that training photos rarely show."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.train.augment import Random, apply, ticks


def disguise(crops: Tensor, to_face: Tensor, pixels: Tensor) -> Tensor:
    """Give every third crop darker or paler skin, paint, a mask, the shadow of a brim, or the streaks of a visor.

    `to_face` `(N, 2, 3)` maps a crop to its upright face, each spanning -0.5 to 0.5. A face whose side has few
    `pixels` `(N,)` is spared, since nothing of it would be left.
    """
    line, crops = ticks(crops.shape[-1], crops.device), crops.clone()
    x, y = apply(to_face[::3], line, line[:, None])
    crops[::3] = _disguised(crops[::3], x[:, None], y[:, None], ((pixels[::3, None, None, None] - 16) / 20).clamp(0, 1))
    return crops


def _disguised(crops: Tensor, x: Tensor, y: Tensor, strength: Tensor) -> Tensor:
    random = Random(len(crops), crops.device)

    def some(probability: float, low: float, high: float) -> Tensor:
        return random.uniform(low, high, 1, 1, 1) * random.chance(probability, 1, 1, 1) * strength

    def blots(across: Tensor, down: Tensor) -> Tensor:
        places = torch.stack([across, down], 4)[:, 0] * random.log_uniform(0.6, 1.5, 1, 1, 1)
        return F.grid_sample(random.normal(1, 1, 16, 16), places, padding_mode="reflection", align_corners=False)

    skin = ((1 - torch.hypot(x / 0.44, y / 0.55)) * random.log_uniform(3, 12, 1, 1, 1) + 0.5).clamp(0, 1)
    paint = some(0.35, 0.6, 1)
    gamma = (some(0.7, -0.4, 1.0) - paint * some(0.6, 0.3, 1.2)).exp()  # unlike a gain, it keeps teeth and highlights
    crops = crops.lerp(crops.clamp_min(1e-4) ** gamma, skin)

    pattern = blots(x.abs().where(random.chance(0.65, 1, 1, 1), x), y) - random.uniform(0.15, 0.8, 1, 1, 1)
    crops = crops.lerp(random.uniform(0, 1, 1, 1, 1) ** 2.5, paint * skin * (5 * pattern).clamp(0, 1))

    below_nose = (30 * (y - random.uniform(-0.03, 0.14, 1, 1, 1) - 0.5 * x * x)).clamp(0, 1)
    cloth = random.uniform(0.05, 1, 1, 1, 1).sqrt() * (1 + 0.07 * blots(0.3 * x, 1.5 * y))
    crops = crops.lerp(cloth.clamp_max(1), some(0.15, 1, 1) * below_nose * (2 * skin).clamp_max(1))

    near = (2.4 - 3 * torch.hypot(x, y)).clamp(0, 1)
    brim = (14 * (random.uniform(-0.3, 0.08, 1, 1, 1) + random.normal(0.2, 1, 1, 1) * x - y)).clamp(0, 1)
    crops = crops * (1 - some(0.25, 0.5, 0.92) * brim * near)
    streaks = (2 * blots(1.5 * (x + random.normal(0.3, 1, 1, 1) * y), 0.2 * y)).sigmoid()
    return crops.lerp(random.uniform(0.3, 1, 1, 1, 1), some(0.18, 0.3, 0.75) * near * (0.2 + 0.8 * streaks))
