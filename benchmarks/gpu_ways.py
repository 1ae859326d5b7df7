"""The ways to run the default model on a GPU, and what each does to its accuracy."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from contest import labels_of, summary
from torch import Tensor

from torchface import Faces, Landmarker, read_image
from torchface.models.inputs import Images
from torchface.scoring import Matches, match_faces

FACES, PHOTOS = 4096, 1000
"""The large batches of 640×480 photos, with boxes given and without."""
SETS = {"300w-common": "300-W common", "wflw-hard": "WFLW's hard faces"}


class Way:
    """The default model at a `precision`: "float32", "TF32" or "float16". `how` is "", "graphs" or "compiled"."""

    def __init__(self, device: str, precision: str, how: str = "") -> None:
        self.device, self.precision, self.how = device, precision, how
        self.name = ", ".join(filter(None, ("CPU" if device == "cpu" else precision, how)))
        model = Landmarker.pretrained(cuda_graphs=how == "graphs").to(device)
        self.model = torch.compile(model, fullgraph=True, dynamic=False) if how == "compiled" else model

    def serves(self, images: Images, boxes: Tensor | None) -> bool:
        """Compiling takes minutes for each shape, so it is done for the large batch with boxes alone."""
        return self.how != "compiled" or (boxes is not None and len(images) == FACES)

    def __call__(self, images: Images, boxes: Tensor | None) -> Faces:
        rounding = torch.backends.cudnn.flags(enabled=True, allow_tf32=self.precision != "float32")
        with rounding, torch.autocast("cuda", torch.float16, enabled=self.precision == "float16"):
            faces: Faces = self.model(images, boxes)
        return faces


def _matches(name: str, ways: list[Way], given: bool) -> Iterator[Matches | None]:
    """Each photo lies in the corner of a black 640×480 one, and a GPU gets the set repeated to its large batch."""
    labels = labels_of(name)
    pictures = (read_image(photo.path).expand(3, -1, -1) for photo in labels.photos)
    images = torch.stack([F.pad(image, (0, 640 - image.shape[2], 0, 480 - image.shape[1])) for image in pictures])
    boxes = torch.stack([photo.boxes[0] for photo in labels.photos])
    for way in ways:
        rows = torch.arange(len(images) if way.device == "cpu" else FACES if given else PHOTOS) % len(images)
        batch = images.to(way.device)[rows], boxes.to(way.device)[rows] if given else None
        if not way.serves(*batch):
            yield None
            continue
        for _ in range(3 if way.how == "graphs" else 1):
            faces = way(*batch).to("cpu")
        yield match_faces(labels, faces.per_image(len(rows))[: len(images)], faces.names)


def accuracy(ways: list[Way]) -> Iterator[tuple[str, list[str], Tensor]]:
    """For the CPU and each way: its error on each set, from photos and from boxes, and each point's gap to the CPU."""
    ways = [Way("cpu", "float32"), *ways]
    columns = [list(_matches(name, ways, given)) for name in SETS for given in (False, True)]
    for number, way in enumerate(ways):
        pairs = [(column[number].points, column[0].points) for column in columns if column[number]]
        gaps = torch.cat([(own.nan_to_num() - cpu.nan_to_num()).norm(dim=2).flatten() for own, cpu in pairs])
        yield way.name, [summary(column[number].errors) if column[number] else "–" for column in columns], gaps
