"""Labelled photos, and the changes that the benchmarks make to them. Pillow does the warps, not the product's code."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from PIL import Image, ImageFilter
from torch import Tensor
from torchvision.transforms.v2 import functional as TF

from torchface.io.labels.types import Photo
from torchface.points import ALL_70, eye_axis


class Scene(NamedTuple):
    """A uint8 (3, H, W) image and its labels, in the order of `ALL_70`."""

    image: Tensor
    photo: Photo

    @property
    def centre(self) -> Tensor:
        """(2,) the middle of the first face's box."""
        return self.photo.boxes[0].view(2, 2).mean(0)

    @property
    def width(self) -> float:
        """Of the first face's box."""
        return float(self.photo.boxes[0, 2] - self.photo.boxes[0, 0])

    @property
    def axis(self) -> Tensor:
        """(2,) from the first face's right eye to its left."""
        return eye_axis(self.photo.points, ALL_70)[0]

    def mean_of(self, *prefixes: str) -> Tensor:
        """(2,) the mean of the first face's labelled points whose names start so."""
        return self.photo.points[0, [name.startswith(prefixes) for name in ALL_70]].nanmean(0)


def _relabel(photo: Photo, linear: Tensor, shift: Tensor, scale: Tensor | float) -> Photo:
    corners = photo.boxes.view(-1, 2, 2)
    centre, half = corners.mean(1) @ linear.T + shift, (corners[:, 1] - corners[:, 0]) * scale / 2
    return replace(photo, points=photo.points @ linear.T + shift, boxes=torch.cat([centre - half, centre + half], 1))


def moved(scene: Scene, to: Tensor, size: tuple[int, int], roll: float = 0.0, scale: float = 1.0) -> Scene:
    """On a black frame of `size` (width, height), with the face's centre at `to`, turned clockwise and scaled."""
    cos, sin = math.cos(math.radians(roll)), math.sin(math.radians(roll))
    linear = scale * torch.tensor([[cos, -sin], [sin, cos]])
    shift, back = to - linear @ scene.centre, linear.inverse()
    # Pillow maps output to input, and puts a pixel's centre at the half.
    matrix = torch.cat([back, (0.5 - back @ (shift + 0.5))[:, None]], 1).flatten().tolist()
    picture = TF.to_pil_image(scene.image).transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)
    return Scene(TF.pil_to_tensor(picture), _relabel(scene.photo, linear, shift, scale))


def rolled(scene: Scene, degrees: float) -> Scene:
    """Turned about the face, which goes to the middle of a square frame."""
    side = max(scene.image.shape[1:])
    return moved(scene, torch.full((2,), (side - 1) / 2), (side, side), degrees)


def resized(scene: Scene, face_width: float) -> Scene:
    """With antialiasing, so that the face is this many pixels wide."""
    size = [max(1, round(side * face_width / scene.width)) for side in scene.image.shape[1:]]
    scale = torch.tensor([size[1] / scene.image.shape[2], size[0] / scene.image.shape[1]])
    return Scene(TF.resize(scene.image, size), _relabel(scene.photo, scale.diag(), (scale - 1) / 2, scale))


def noisy(scene: Scene, sigma: float, seed: int, gain: float = 1.0) -> Scene:
    """Multiplied by `gain`, with Gaussian noise of `sigma` grey levels that a pixel's channels share."""
    noise = torch.randn(scene.image.shape[1:], generator=torch.Generator().manual_seed(seed))
    return Scene((scene.image * gain + sigma * noise).round().clamp(0, 255).byte(), scene.photo)


def blurred(scene: Scene, sigma: float) -> Scene:
    """By a Gaussian of `sigma` eye distances."""
    picture = TF.to_pil_image(scene.image).filter(ImageFilter.GaussianBlur(sigma * float(scene.axis.norm())))
    return Scene(TF.pil_to_tensor(picture), scene.photo)


def cut(scene: Scene, side: str, share: float) -> Scene:
    """With the frame's left, top, right or bottom edge moved in, so that `share` of the face's box is outside."""
    edge, box = ("left", "top", "right", "bottom").index(side), scene.photo.boxes[0].tolist()
    frame = [0, 0, scene.image.shape[2], scene.image.shape[1]]
    frame[edge] = max(0, round(box[edge] + share * (box[(edge + 2) % 4] - box[edge])))
    photo = _relabel(scene.photo, torch.eye(2), -torch.tensor(frame[:2]), 1.0)
    return Scene(scene.image[:, frame[1] : frame[3], frame[0] : frame[2]], photo)


def touching(first: Scene, second: Scene) -> Scene:
    """Two faces of one width, cheek to cheek: the photos meet at the edges of the faces' boxes."""
    width = round(first.width)
    size, second = (4 * width, 2 * width), resized(second, width)
    left, right = (moved(face, width * torch.tensor([x, 1.0]), size) for face, x in ((first, 1.5), (second, 2.5)))
    image = torch.cat([left.image[..., : 2 * width], right.image[..., 2 * width :]], -1)
    both = {name: torch.cat([getattr(left.photo, name), getattr(right.photo, name)]) for name in ("boxes", "points")}
    return Scene(image, Photo(first.photo.path, **both, ignore=torch.zeros(2).bool(), tags=((), ())))


def cheek_colour(scene: Scene) -> Tensor:
    """(3,) the median RGB, in 0..255, of a patch on each cheek: half way from the outer eye corner to the mouth's."""
    reach, patches = max(1, round(0.08 * float(scene.axis.norm()))), []
    for side in ("right", "left"):
        x, y = scene.mean_of(f"{side}_eye_outer", f"{side}_mouth_corner").round().int().clamp(min=0).tolist()
        patches.append(scene.image[:, max(0, y - reach) : y + reach + 1, max(0, x - reach) : x + reach + 1].flatten(1))
    return torch.cat(patches, 1).float().median(1).values


def covered(scene: Scene, part: str, source: Tensor, skin: bool, seed: int) -> tuple[Scene, Tensor]:
    """With the "mouth", "right_eye" or "left_eye" under a soft-edged oval, and a (70,) mask of the points under it.

    The oval is cut from the photo `source`. With `skin` it takes the face's own colour and keeps only its shading,
    as a hand would.
    """
    draw = torch.rand(6, generator=torch.Generator().manual_seed(seed))
    mouth = part == "mouth"
    centre = scene.mean_of(*(("upper_lip", "lower_lip", "right_mouth", "left_mouth") if mouth else (part,)))
    centre = centre + (draw[:2] - 0.5) * 0.1 * scene.axis.norm()
    radii = torch.tensor([0.7, 0.42] if mouth else [0.4, 0.3]) * (0.9 + 0.25 * draw[2:4])
    frame = torch.stack([scene.axis, scene.axis.flip(0) * torch.tensor([-1, 1])]) / scene.axis.square().sum()

    def distance(points: Tensor) -> Tensor:
        return ((points - centre) @ frame.T / radii).norm(dim=-1)

    reach = math.ceil(1.1 * float(radii.max() * scene.axis.norm()))
    left, top = (centre.round().int() - reach).clamp(min=0).tolist()
    image = scene.image.clone()
    under = image[:, top : top + 2 * reach, left : left + 2 * reach]
    height, width = under.shape[1:]
    side = min(source.shape[1:]) // 2
    y, x = (draw[4:] * (torch.tensor(source.shape[1:]) - side)).int().tolist()
    patch = TF.resized_crop(source, y, x, side, side, [height, width]).float()
    if skin:
        shading = patch.mean(0) - patch.mean()
        patch = cheek_colour(scene)[:, None, None] * (1 + 0.15 * shading / shading.std().clamp(min=1))
    grid = torch.stack(torch.meshgrid(torch.arange(width) + left, torch.arange(height) + top, indexing="xy"), -1)
    under.copy_(under.float().lerp(patch, ((1.08 - distance(grid)) / 0.08).clamp(0, 1)).round().clamp(0, 255))
    return Scene(image, scene.photo), distance(scene.photo.points[0]) <= 1.04
