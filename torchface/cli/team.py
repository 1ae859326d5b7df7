"""The processes that `torchrun` starts, which share out the photos."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import click
import torch
import torch.distributed as dist

from torchface.io.walk import Source


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    def mine(self, source: Source) -> bool:
        """By the photo's name, so that all agree even if the folder changes while they walk it."""
        return self.size == 1 or zlib.crc32(os.fsencode(source.name)) % self.size == self.rank

    def total(self, *counts: int) -> list[int]:
        """Wait for every process, and add up their counts."""
        totals = torch.tensor([0, *counts])
        if self.size > 1:
            try:
                dist.all_reduce(totals)
            except RuntimeError as error:
                raise click.ClickException("another process of this run has stopped") from error
        return totals.tolist()[1:]


@contextmanager
def join_team() -> Iterator[Team]:
    """This process's place under `torchrun`, or a team of one."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "TORCHELASTIC_RUN_ID" not in os.environ:
        yield Team()
        return
    dist.init_process_group("gloo", timeout=timedelta(days=7))  # A fast machine may wait long for a slow one.
    try:
        yield Team(dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
