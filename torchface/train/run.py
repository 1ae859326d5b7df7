"""A run's files: the best and last checkpoints, and the state that resumes it."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from torch import nn

from torchface.devices import choose_device
from torchface.errors import InputError
from torchface.io.checkpoint import Source, read_checkpoint, write_checkpoint
from torchface.train.options import LabelledSet, Options


@dataclass
class Position:
    step: int = 0
    seconds: float = 0.0
    checks: int = 0
    best: float = float("inf")


class Run:
    """Refuses, before any work, to lose an existing checkpoint or to resume a run of other labels or settings."""

    def __init__(self, output: Source, sets: Sequence[LabelledSet], options: Options, settings: object) -> None:
        self.best, self.options = Path(output), options
        self.last = self.best.with_name(f"{self.best.stem}.last.safetensors")
        self.state = self.best.with_name(f"{self.best.stem}.resume.safetensors")
        self.rank, self.processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.device = choose_device(options.device)
        if not sets:
            raise InputError("training needs at least one labelled set")
        if self.best.suffix != ".safetensors":
            raise InputError(f"{self.best}: the output's name must end in .safetensors")
        same = replace(options, device=None, mixed_precision=None, overwrite=False, progress=True)
        digest = hashlib.sha256(repr((same, settings)).encode())
        for labelled in sets:
            for photo in (*labelled.labels.photos, *(labelled.validation.photos if labelled.validation else ())):
                digest.update(
                    os.fsencode(photo.path.name) + photo.boxes.numpy().tobytes() + photo.points.numpy().tobytes()
                )
        self.fingerprint = digest.hexdigest()
        self.saved = read_checkpoint(self.state, "training state") if self.state.exists() else None
        if self.saved is not None and self.saved.description["fingerprint"] != self.fingerprint:
            if not options.overwrite:
                raise InputError(f"{self.state}: an unfinished run with other labels or settings; overwrite drops it")
            self.saved = None
        if (
            self.saved is None
            and not options.overwrite
            and (taken := [p for p in (self.best, self.last) if p.exists()])
        ):
            raise InputError(f"{taken[0]} exists: choose another output, or overwrite it")

    def save(self, position: Position, task: nn.Module, optimisers: Sequence[torch.optim.Optimizer]) -> None:
        tensors = {f"task.{name}": value for name, value in task.state_dict().items()}
        for number, optimiser in enumerate(optimisers):
            for slot, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{number}.{slot}.{name}": value for name, value in state.items()}
        description = {"fingerprint": self.fingerprint, "position": asdict(position)}
        write_checkpoint(self.state, "training state", description, tensors)

    def restore(self, task: nn.Module, optimisers: Sequence[torch.optim.Optimizer]) -> Position:
        """Load the saved state, if there is one."""
        if self.saved is None:
            return Position()
        tensors = self.saved.tensors
        task.load_state_dict({name[5:]: value for name, value in tensors.items() if name.startswith("task.")})
        for name, value in tensors.items():
            if not name.startswith("task."):
                number, slot, key = name.split(".")
                optimiser = optimisers[int(number)]
                parameter = optimiser.param_groups[0]["params"][int(slot)]
                optimiser.state[parameter][key] = value.to(parameter.device)
        return Position(**self.saved.description["position"])
