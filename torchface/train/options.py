"""What a training run is given."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F

from torchface.errors import InputError
from torchface.io.labels import Labels, Photo, read_labels


@dataclass(frozen=True)
class Options:
    steps: int = 2000
    batch_size: int = 32
    """For each process."""
    minutes: float | None = None
    """Speed the schedule up to end within this time. Such a run does not repeat exactly."""
    lr: float = 4e-3
    weight_decay: float = 0.1
    validation: float = 0.1
    """The share of photos held out, in a set that has no validation labels of its own."""
    seed: int = 0
    device: str | None = None
    """By default a GPU if there is one."""
    mixed_precision: bool | None = None
    """bfloat16. By default on a GPU that has it."""
    overwrite: bool = False
    """Replace the output, and any unfinished run with other settings."""
    progress: bool = True

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "minutes", "lr"):
            if (value := getattr(self, name)) is not None and not 0 < value < torch.inf:
                raise InputError(f"{name} must be positive, not {value}")
        if not 0 <= self.seed < 2**32:
            raise InputError(f"seed must lie in 0..{2**32 - 1}, not {self.seed}")
        if not 0 < self.validation < 1:
            raise InputError(f"validation must lie between 0 and 1, not {self.validation}")


@dataclass(frozen=True)
class LabelledSet:
    """One of the sets in a run."""

    labels: Labels
    validation: Labels | None = None
    """Use this to hold out whole people."""
    weight: float = 1.0
    """Its share of each batch, against the other sets' weights."""
    complete: bool = True
    """Whether every object in its photos is labelled. If not, a detector takes no background from them."""

    def split(
        self, options: Options, keep: Callable[[list[Photo]], list[Photo]] = list
    ) -> tuple[list[Photo], list[Photo]]:
        """The photos to train on and those to validate on, out of those that `keep` returns."""
        photos, share, seed = keep(self.labels.photos), options.validation, options.seed
        if self.validation is not None:
            return photos, keep(_renamed(self.validation, self.labels.names))
        if len(photos) < 2:
            raise InputError(
                f"{self.labels.source}: training needs two or more labelled photos, one of them to validate on"
            )
        order = torch.randperm(len(photos), generator=torch.Generator().manual_seed(seed)).tolist()
        held = min(max(round(share * len(photos)), 1), len(photos) - 1)
        return [photos[i] for i in sorted(order[held:])], [photos[i] for i in sorted(order[:held])]


def _renamed(labels: Labels, names: tuple[str, ...]) -> list[Photo]:
    """The photos with their points in the order of `names`, NaN where they have none of that name."""
    if names and labels.names and not set(labels.names) & set(names):
        raise InputError(f"{labels.source}: it has none of the training points, {', '.join(names)}")
    order = [labels.names.index(name) if name in labels.names else -1 for name in names]
    return [replace(p, points=F.pad(p.points, (0, 0, 0, 1), value=torch.nan)[:, order]) for p in labels.photos]


Data = str | os.PathLike[str] | Labels | Sequence[LabelledSet]


def labelled_sets(data: Data) -> list[LabelledSet]:
    if isinstance(data, str | os.PathLike):
        data = read_labels(data)
    return [LabelledSet(data)] if isinstance(data, Labels) else list(data)


def describe(sets: Sequence[LabelledSet], inherited: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's `info`: its training data, after that of the model that it started from, whose terms it keeps."""
    sources = [labelled.labels.source.resolve() for labelled in sets]
    data = [*inherited.get("training_data", []), *(f"{source.parent.name}/{source.name}" for source in sources)]
    return {"training_data": list(dict.fromkeys(data)), "terms": inherited.get("terms", "those of the training data")}
