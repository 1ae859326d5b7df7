"""CUDA graphs of a model's work. Launching its thousands of small kernels takes far longer than running them."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from torchface.devices import selected
from torchface.nn.pyramid import Croppable, Pyramid

Work = Callable[..., Sequence[Tensor]]

MAX_GRAPHS = 64
"""Later kinds of input get plain calls: swapping graphs in and out would cost more than that."""
_MAX_MET = 1024


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


class Replays:
    """Records a module's work the second time that it meets a kind of input, and replays it from then on.

    Calls are plain unless it is `enabled`, and off a GPU, for gradients and inside another graph. A copy starts empty.
    """

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._lock = threading.Lock()
        self._state: object = None
        self._met: set[Hashable] = set()
        self._recorders: dict[torch.dtype, _Recorder] = {}

    def __reduce__(self) -> tuple[type["Replays"], tuple[bool]]:
        return Replays, (self.enabled,)

    def for_images(self, owner: nn.Module, work: Work, pyramid: Pyramid) -> Sequence[Tensor]:
        """`work(pyramid)`, with a graph for each list of image sizes."""
        if (state := self._state_of(owner, pyramid.pixels)) is None:
            return work(pyramid)

        def run(pixels: Tensor, table: Tensor) -> Sequence[Tensor]:
            return work(replace(pyramid, pixels=pixels, table=table))

        return self._call(state, tuple(pyramid.batches), run, pyramid.pixels, pyramid.table)

    def for_faces(
        self, owner: nn.Module, work: Work, images: Croppable, index: Tensor, *columns: Tensor, **options: Hashable
    ) -> Sequence[Tensor]:
        """`work(images, index, *columns, **options)`, which gives a row for each face.

        The last face is repeated up to one of a few counts, and a graph for a count serves images of any sizes.
        """
        if not isinstance(images, Pyramid) or (state := self._state_of(owner, images.pixels, index, *columns)) is None:
            return work(images, index, *columns, **options)

        def run(pixels: Tensor, table: Tensor, *columns: Tensor) -> Sequence[Tensor]:
            own = torch.arange(len(table), device=table.device)
            return work(Pyramid(pixels, table, images.white), own, *columns, **options)

        count = len(index)
        step = max(4, (1 << count.bit_length()) // 4)
        rows = torch.arange(-(-count // step) * step, device=index.device).clamp_max_(count - 1)
        padded = images.table[index[rows]], *(column[rows] for column in columns)
        return [part[:count] for part in self._call(state, tuple(options.items()), run, images.pixels, *padded)]

    def _state_of(self, owner: nn.Module, *inputs: Tensor) -> object:
        """The settings, and the places of the weights, that a graph holds fixed. None if no graph can serve."""
        if not (self.enabled and _recordable(inputs[0]) and all(tensor.numel() for tensor in inputs)):
            return None
        settings: list[Any] = [inputs[0].device]
        weights: list[Tensor] = []
        for module in owner.modules():
            settings += [value for value in vars(module).values() if isinstance(value, (int, float, str))]
            weights += [t for t in chain(module._parameters.values(), module._buffers.values()) if t is not None]
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in chain(inputs, weights)):
            return None
        return settings, [(tensor.data_ptr(), tensor.dtype) for tensor in weights]

    def _call(self, state: object, kind: Hashable, run: Work, pixels: Tensor, *tensors: Tensor) -> Sequence[Tensor]:
        key = kind, _precision(), *((tensor.shape, tensor.dtype) for tensor in tensors)
        with self._lock, selected(pixels.device):
            if state != self._state or len(self._met) > _MAX_MET:
                self._state, self._met, self._recorders = state, set(), {}
            if key in self._met:
                recorder = self._recorders.get(pixels.dtype)
                if recorder is None or len(recorder.pixels) < len(pixels):
                    recorder = self._recorders[pixels.dtype] = _Recorder(pixels)
                if key in recorder.graphs or len(recorder.graphs) < MAX_GRAPHS:
                    return recorder.replay(key, run, pixels, tensors)
            self._met.add(key)
        return run(pixels, *tensors)


class _Recorder:
    """Graphs that share their working memory and a vector for the pixels, and so must run one after another."""

    def __init__(self, pixels: Tensor) -> None:
        self.pixels = pixels.new_empty(3 * len(pixels) // 2)
        self.graphs: dict[Hashable, _Graph] = {}
        self.pool, self.stream, self.done = torch.cuda.graph_pool_handle(), torch.cuda.Stream(), torch.cuda.Event()

    def replay(self, key: Hashable, run: Work, pixels: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
        self.done.wait()  # The last call may have been on another stream.
        with torch.inference_mode():
            self.pixels[: len(pixels)] = pixels
            if key not in self.graphs:
                self.graphs[key] = self._record(run, [tensor.clone() for tensor in tensors])
            graph, inputs, outputs = self.graphs[key]
            for held, tensor in zip(inputs, tensors, strict=True):
                held.copy_(tensor)
                held.record_stream(torch.cuda.current_stream())
            self.pixels.record_stream(torch.cuda.current_stream())
        graph.replay()
        results = [output.clone() for output in outputs]
        self.done.record()
        return results

    def _record(self, run: Work, inputs: Sequence[Tensor]) -> _Graph:
        graph = torch.cuda.CUDAGraph()
        # Autocast's cached weights are freed when its block ends, so a graph must not read them.
        cast = torch.get_autocast_dtype("cuda"), torch.is_autocast_enabled("cuda")
        with torch.autocast("cuda", *cast, cache_enabled=False):
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):  # cuDNN and cuBLAS cannot set themselves up during a recording.
                run(self.pixels, *inputs)
            with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                return _Graph(graph, inputs, run(self.pixels, *inputs))


def _recordable(like: Tensor) -> bool:
    return like.is_cuda and not torch.compiler.is_compiling() and not torch.cuda.is_current_stream_capturing()


def _precision() -> Hashable:
    cast = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda")
    backends: Any = torch.backends
    return cast, backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision
