"""Checkpoints: one safetensors file, with a description in its metadata."""

import json
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from torchface.errors import InputError
from torchface.io.atomic import atomic_path

FORMAT = 1
Source = str | os.PathLike[str]

_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "checkpoints" if (_PACKAGE / "checkpoints").is_dir() else _PACKAGE.parent / "checkpoints"
"""Inside the package in a wheel, and beside it in a checkout."""


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.safetensors"))


def locate(source: Source) -> Path:
    """The file of a shipped checkpoint's name, or of a path."""
    if isinstance(source, str) and source in shipped_names():
        return SHIPPED / f"{source}.safetensors"
    if not Path(source).is_file():
        raise InputError(f"{source}: no such checkpoint file; the shipped ones are {', '.join(shipped_names())}")
    return Path(source)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    description: dict[str, Any]
    tensors: dict[str, Tensor]

    def load_into(self, module: nn.Module) -> None:
        """Fill every parameter and buffer of `module`, and use every tensor."""
        try:
            module.load_state_dict(self.tensors)
        except RuntimeError as error:
            raise InputError(f"{self.path}: the weights do not fit the settings: {error}") from error


def _checksum(description: str, tensors: dict[str, Tensor]) -> str:
    value = zlib.crc32(description.encode())
    for name, tensor in sorted(tensors.items()):
        value = zlib.crc32(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode(), value)
        value = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, value)
    return f"{value:08x}"


def write_checkpoint(path: Source, kind: str, description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Write the file atomically."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(description)
    metadata = {"torchface_format": str(FORMAT), "kind": kind, "description": text, "crc32": _checksum(text, tensors)}
    with atomic_path(path) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, metadata))


def read_checkpoint(source: Source, kind: str) -> Checkpoint:
    """Read and verify a checkpoint of this kind. Nothing is unpickled."""
    path = locate(source)
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if "torchface_format" not in metadata:
                raise InputError(f"{path}: a safetensors file, but not a torchface checkpoint")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise InputError(f"{path}: damaged, or not a safetensors checkpoint ({error})") from error
    if metadata["torchface_format"] != str(FORMAT):
        raise InputError(f"{path}: format {metadata['torchface_format']}, but this release reads {FORMAT}: upgrade")
    if metadata.get("crc32") != _checksum(metadata.get("description", ""), tensors):
        raise InputError(f"{path}: damaged: its contents do not match its checksum")
    if metadata.get("kind") != kind:
        raise InputError(f"{path}: holds a {metadata.get('kind')}, not a {kind}")
    return Checkpoint(path, json.loads(metadata["description"]), tensors)
