"""The training loop, for landmarkers and detectors alike."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn
from tqdm import tqdm

from torchface.devices import selected
from torchface.errors import InputError
from torchface.models.detector import Detector
from torchface.models.landmarker import Landmarker
from torchface.nn.mce import MCELoss
from torchface.nn.pyramid import Pyramid
from torchface.train.optim import optimisers
from torchface.train.run import Position, Run

CHECKS = 10
SAVE_SECONDS = 30


class Task(nn.Module):
    """A model in training, with its data. A call draws a batch and returns the loss."""

    mce: MCELoss
    pyramid: Pyramid
    mixed_precision = False

    def autocast(self) -> torch.autocast:
        kind = self.pyramid.table.device.type
        return torch.autocast(kind, torch.bfloat16, self.mixed_precision, cache_enabled=False)

    def validate(self) -> tuple[float, Landmarker | Detector]:
        """The error on the held-out photos, and the model as it would be saved."""
        raise NotImplementedError


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators for a block, and put them back after it."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        _seed(seed, torch.device("cpu"))
        _seed(seed, device)
        yield


def _seed(seed: int, device: torch.device) -> None:
    generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    generator.manual_seed(seed)


def fit(task: Task, run: Run) -> None:
    """Train, or resume. Each step's batch depends on the seed and its number alone, so resuming changes nothing."""
    options, device = run.options, run.device
    task.mixed_precision = bool(options.mixed_precision)
    if options.mixed_precision is None and device.type == "cuda":
        task.mixed_precision = torch.cuda.is_bf16_supported(including_emulation=False)
    lr = torch.zeros((), device=device)
    stepping = optimisers(task, lr, options.weight_decay, task.mixed_precision)
    position = run.restore(task, stepping)
    with selected(device), _replicated(task.train(), run) as replica, seeded(options.seed, device):

        def step() -> Tensor:
            task.zero_grad()
            loss: Tensor = replica(options.batch_size)
            loss.backward()
            nn.utils.clip_grad_norm_(task.parameters(), 5.0)
            for optimiser in stepping:
                optimiser.step()
            return loss.detach()

        if device.type == "cuda" and run.processes == 1 and task.pyramid.pixels.is_cuda:
            step = _graphed(step)
        if run.rank == 0:
            run.save(position, task, stepping)  # marks the output as this run's, and tries the folder early
        saved, began = time.monotonic(), time.monotonic() - position.seconds
        shown = options.progress and run.rank == 0
        with tqdm(total=options.steps, initial=position.step, desc="training", disable=None if shown else True) as bar:
            progress = _progress(position, run)
            while position.checks < CHECKS:
                lr.fill_(options.lr * min(progress / 0.02 + 0.02, 1, (1 - progress) / 0.7 + 0.002))
                task.mce.seek(progress)
                _seed(hash((options.seed, position.step, run.rank)) % 2**32, device)
                loss = step()
                position.step, position.seconds = position.step + 1, time.monotonic() - began
                progress = _progress(position, run)
                bar.update()
                due = int(progress * CHECKS) > position.checks
                if due and not loss.isfinite():
                    raise InputError(f"training diverged by step {position.step}: lower lr from {options.lr}")
                if due:
                    position.checks = int(progress * CHECKS)
                    if run.rank == 0:
                        error = _check(task, run, position)
                        if shown:
                            bar.write(f"step {position.step}: loss {float(loss):.3f}, validation error {error:.3f}")
                if run.rank == 0 and (due or time.monotonic() - saved > SAVE_SECONDS):
                    run.save(position, task, stepping)
                    saved = time.monotonic()
        if run.rank == 0:
            run.state.unlink()


def _progress(position: Position, run: Run) -> float:
    progress = position.step / run.options.steps
    if run.options.minutes is not None:
        elapsed = position.seconds / (60 * run.options.minutes)
        if run.processes > 1:  # all must stop at the same step
            shared = torch.tensor(elapsed, device=run.device)
            dist.broadcast(shared, 0)
            elapsed = float(shared)
        progress = max(progress, elapsed)
    return min(progress, 1.0)


def _check(task: Task, run: Run, position: Position) -> float:
    with torch.no_grad(), seeded(run.options.seed, run.device):
        error, model = task.eval().validate()
    task.train()
    model.info = model.info | {"steps": position.step, "validation_error": round(error, 4)}
    model.save(run.last)
    if error < position.best:
        position.best = error
        model.save(run.best)
    return error


@contextmanager
def _replicated(task: Task, run: Run) -> Iterator[nn.Module]:
    """The task itself, or under `torchrun` its `DistributedDataParallel`."""
    if run.processes == 1:
        yield task
        return
    ours = not dist.is_initialized()
    if ours:
        dist.init_process_group("nccl" if run.device.type == "cuda" else "gloo")
    yield nn.parallel.DistributedDataParallel(task, broadcast_buffers=False)
    dist.barrier()
    if ours:
        dist.destroy_process_group()


def _graphed(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """`step` as a CUDA graph, after three plain calls. Its small kernels take less time than launching them does."""
    graph, stream, calls, loss = torch.cuda.CUDAGraph(), torch.cuda.Stream(), 0, torch.zeros(())

    def replay() -> Tensor:
        nonlocal calls, loss
        calls += 1
        if calls <= 3:
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                loss = step()
            torch.cuda.current_stream().wait_stream(stream)
            return loss
        if calls == 4:
            with torch.cuda.graph(graph, stream=stream):
                loss = step()
        graph.replay()
        if calls % 16 == 0:  # the host must not run far ahead of the clock that `minutes` reads
            torch.cuda.current_stream().synchronize()
        return loss

    return replay
