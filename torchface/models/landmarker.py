"""Photos in, landmarks out."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from torchface.errors import InputError, check_shape, on_host
from torchface.io.checkpoint import Source, locate, read_checkpoint, shipped_names, write_checkpoint
from torchface.models.candidates import CandidateFinder
from torchface.models.detector import CHUNK_PIXELS, Detector
from torchface.models.foreshortening import foreshortened
from torchface.models.glance import Framer, box_frames, point_frames
from torchface.models.inputs import Boxes, Images, count_images, flat_boxes, image_chunks
from torchface.models.refiner import Refiner
from torchface.models.replays import Replays
from torchface.models.rereading import CLOSER, LOST, Reading, merged, stood_upright, urgency
from torchface.models.results import Faces
from torchface.models.settings import LandmarkerSettings, reading_settings
from torchface.models.surroundings import croppable
from torchface.nn.affine import angle_of, compose, reflect, scale_of, transform, zoom
from torchface.nn.helmert import fit_helmert
from torchface.nn.parts import amended, cat, in_parts
from torchface.nn.pyramid import Croppable, Pyramid
from torchface.nn.shape import ShapeModel

CHUNK_FACES = 32
"""On the host, more crops than this fall out of the cache."""


class Landmarker(nn.Module):
    """Find each face's landmarks: detector, crop, GLVQ confidence maps, candidates, close look, shape search.

    Args:
        names: the K points.
        detector: a detector's shipped name or path. Without one, a call needs boxes.
        min_face, threshold, cuda_graphs: as for `Detector`.
        reread: a face whose mean confidence is lower is read a second time; by default the checkpoint's. 0 is never.
        value_range: black and white in float images.

    >>> import torchface
    >>> faces = Landmarker.pretrained()(torchface.read_image(torchface.SAMPLE))
    >>> faces.points.shape
    torch.Size([1, 70, 2])
    """

    def __init__(
        self,
        names: Sequence[str],
        settings: LandmarkerSettings | None = None,
        *,
        detector: Source | None = None,
        min_face: float | None = None,
        threshold: float | None = None,
        reread: float | None = None,
        value_range: tuple[float, float] = (0, 1),
        cuda_graphs: bool = False,
    ) -> None:
        super().__init__()
        if len(set(names)) != len(names) or len(names) < 2:
            raise InputError(f"names must be two or more different names, not {list(names)}")
        self.names, self.value_range, self.replays = tuple(names), value_range, Replays(cuda_graphs)
        self.settings = settings = settings or LandmarkerSettings()
        if settings.partners and sorted(settings.partners) != [*range(len(names))]:
            raise InputError(f"partners must hold each number from 0 to {len(names) - 1} once")
        self.reread = settings.reread if reread is None else reread
        if not 0 <= self.reread <= 1:
            raise InputError(f"reread must lie in 0..1, not {self.reread}")
        self.partners: Tensor = nn.Buffer(torch.tensor(settings.partners, dtype=torch.long), persistent=False)
        self.info: dict[str, Any] = {}
        """Training data, terms and measured figures."""
        self.framer = Framer() if settings.framer else None
        self.finder = CandidateFinder(len(names), settings)
        self.refiner = Refiner(names, settings.parts) if settings.parts else None
        search = ("tolerance", "reach", "weight", "min_confidence", "rounds")
        options = {name: getattr(settings, name) for name in search}
        self.shape = ShapeModel(len(names), settings.modes, samples=24 if len(names) > 24 else None, **options)
        self.detector_source = (
            detector if detector is None or detector in shipped_names() else locate(detector).resolve()
        )
        self.detector = (
            None
            if detector is None
            else Detector.pretrained(
                detector, min_face=min_face, threshold=threshold, value_range=value_range, cuda_graphs=cuda_graphs
            )
        )

    @classmethod
    def pretrained(cls, source: Source = "default", **options: Any) -> Self:
        """Load a shipped model or a checkpoint's path, frozen and in eval mode. `options` are the constructor's."""
        checkpoint = read_checkpoint(source, "landmarker")
        with reading_settings(checkpoint):
            names, detector, info = (checkpoint.description[key] for key in ("names", "detector", "info"))
            settings = LandmarkerSettings(**checkpoint.description["settings"])
        if detector is not None and detector not in shipped_names():
            detector = checkpoint.path.parent / detector
        with torch.random.fork_rng(devices=[]):
            model = cls(names, settings, **({"detector": detector} | options))
        if model.detector is not None:
            checkpoint.tensors.update(model.detector.state_dict(prefix="detector."))
        checkpoint.load_into(model)
        model.info = info
        return model.requires_grad_(False).eval()

    def save(self, path: Source) -> None:
        """Write a checkpoint. It names the detector, by a path from the checkpoint's folder if it is not shipped."""
        detector = self.detector_source
        if isinstance(detector, Path):
            detector = "./" + Path(os.path.relpath(detector, Path(path).resolve().parent)).as_posix()
        settings = asdict(self.settings) | {"reread": self.reread}
        description = {"names": self.names, "settings": settings, "detector": detector, "info": self.info}
        tensors = {name: value for name, value in self.state_dict().items() if not name.startswith("detector.")}
        write_checkpoint(path, "landmarker", description, tensors)

    def forward(
        self,
        images: Images,
        boxes: Boxes | None = None,
        *,
        image_index: Tensor | None = None,
        roll: Tensor | float | None = None,
        maps: bool = False,
    ) -> Faces:
        """`images` is `(C, H, W)`, `(B, C, H, W)` or a list of `(C, H, W)`; uint8 or float; grey or RGB.

        Args:
            boxes: xyxy, from any detector: an `(n, 4)` tensor for each image, or `(B, 4)`, or `(N, 4)` with
                `image_index`. Rows keep their order.
            roll: degrees, for each box or for all. Without it, faces in given boxes are within 45° of upright.
            maps: also return the confidence maps.
        """
        if boxes is None and self.detector is None:
            raise InputError("this model has no detector, so the call needs boxes")
        if boxes is None and (image_index is not None or roll is not None):
            raise InputError("image_index and roll describe boxes, but no boxes were given")
        first, given, order = 0, None, []
        parts: list[tuple[Tensor, ...]] = []
        for chunk in image_chunks(images, self.value_range, CHUNK_PIXELS, stack=boxes is None):
            chunk = chunk or [self.shape.mean.new_zeros(0, 1, 1, 1)]
            count = sum(count_images(batch) for batch in chunk)
            source: Croppable
            if boxes is None:
                assert self.detector is not None
                found = self.detector.search(source := Pyramid.build(chunk))
                rows = [found.boxes, found.scores, found.roll, found.image_index + first]
            else:
                source = croppable(chunk)
                rows = given = given or _given(boxes, image_index, roll, count_images(images), chunk[0].device)
                if on_host(chunk[0]) and count < count_images(images):
                    order.append(((given[3] >= first) & (given[3] < first + count)).nonzero()[:, 0])
                    rows = [column[order[-1]] for column in given]
            for box, score, angle, index in in_parts(CHUNK_FACES, *rows):
                marks = self.replays.for_faces(self, self._in_boxes, source, index - first, box, angle, maps=maps)
                parts.append((box, score, index, *marks))
            first += count
        columns = [cat(column) for column in zip(*parts, strict=True)]
        if order:
            as_given = torch.cat(order).argsort()
            columns = [column[as_given] for column in columns]
        found_boxes, scores, index, angle, points, confidence, inliers, *extra = columns
        return Faces(found_boxes, scores, angle, index, points, confidence, inliers, self.names, *extra)

    def _in_boxes(self, images: Croppable, index: Tensor, boxes: Tensor, roll: Tensor, maps: bool) -> list[Tensor]:
        roll, points, confidence, *rest = self.locate(images, index, box_frames(boxes, roll), maps)
        return [roll, points, foreshortened(confidence, points, self.shape.mean, self.names), *rest]

    def locate(self, images: Croppable, index: Tensor, rough: Tensor, maps: bool = False) -> tuple[Tensor, ...]:
        """Roll, points, confidence and inliers, then maps and their matrices if asked, for rough frames `(N, 2, 3)`.

        This confidence is for a usual eye distance.
        """
        rough = rough.to(torch.promote_types(self.shape.mean.dtype, torch.float32))
        frames = self._framed(images, index, rough)
        reading, dense = self._read(images, index, frames)
        if len(self.partners) and self.reread:
            unsure = urgency(reading.confidence, self.reread) > 0
            reading = Reading(*amended(unsure, partial(self._read_again, images), reading, index, rough))
        roll = angle_of(fit_helmert(self.shape.mean.expand_as(reading.points), reading.points))
        if not maps:
            return roll, *reading
        from_cells = torch.eye(2, 3, device=frames.device, dtype=frames.dtype) * self.finder.pitch
        from_cells[:, 2] = self.finder.ticks(dense)[0]
        return roll, *reading, dense, compose(frames, from_cells[None])

    def _framed(self, images: Croppable, index: Tensor, rough: Tensor) -> Tensor:
        return rough if self.framer is None else self.framer(images, index, rough)

    def _read(self, images: Croppable, index: Tensor, frames: Tensor) -> tuple[Reading, Tensor]:
        """With the confidence maps."""
        dense = self.finder(images.crop(index, zoom(frames, self.settings.margin), self.settings.crop))
        candidates = self.finder.candidates(dense)
        if self.refiner is not None:
            candidates = self.refiner(images, index, frames, *candidates)
        fit = self.shape(*candidates)
        return Reading(transform(frames, fit.points), fit.confidence, fit.inliers), dense.confidence

    def _read_again(self, images: Croppable, *columns: Tensor) -> Reading:
        """In a mirror, and framed by the first points; or, if those are lost, by the box as if it stood upright."""
        first, (index, rough) = Reading(*columns[:3]), columns[3:]
        frames = rough
        if self.framer is not None:
            frames = point_frames(self.shape.mean, first.points, CLOSER * self.settings.frame_scale)

        def restart(_: Tensor, index: Tensor, rough: Tensor) -> list[Tensor]:
            return [self._framed(images, index, stood_upright(rough))]

        (frames,) = amended(first.confidence.mean(1) < LOST, restart, [frames], index, rough)
        second = Reading(*(part[:, self.partners] for part in self._read(images, index, reflect(frames))[0]))
        return merged(first, second, scale_of(rough), self.reread, self.shape.min_confidence)


def _given(
    boxes: Boxes, image_index: Tensor | None, roll: Tensor | float | None, count: int, device: torch.device
) -> list[Tensor]:
    """Boxes, scores, roll and image numbers, as a detector would give them."""
    boxes, image_index = flat_boxes(boxes, image_index, count, device)
    scores = torch.ones_like(boxes[:, 0])
    if not isinstance(roll, int | float | None) and getattr(roll, "shape", None) != ():
        check_shape("roll", roll, boxes.shape[0])
    roll = scores * (roll.to(scores) if isinstance(roll, Tensor) else roll or 0)
    if on_host(roll) and not roll.isfinite().all():
        raise InputError("roll has NaN or infinite values")
    return [boxes, scores, roll, image_index]
