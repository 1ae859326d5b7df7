"""The whole job, from photos to points, as one ONNX graph."""

import copy
import json
from typing import Any

import torch
from torch import Tensor, nn

from torchface.errors import InputError
from torchface.io.atomic import atomic_path
from torchface.io.checkpoint import Source
from torchface.io.images import MAX_PIXELS
from torchface.models.landmarker import Landmarker
from torchface.nn.pyramid import LUMA

OUTPUTS = ("points", "confidence", "inliers", "boxes", "scores", "roll", "image_index")


class _Job(nn.Module):
    def __init__(self, model: Landmarker) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).cpu().float().eval()
        self.model.value_range = (0, 1)
        self.luma = nn.Buffer(torch.tensor([LUMA]) / (255 * sum(LUMA)))

    def forward(self, images: Tensor, boxes: Tensor | None = None, index: Tensor | None = None) -> tuple[Tensor, ...]:
        # ONNX Runtime has few int16 kernels, so the pyramid is float here, and one product makes the grey.
        grey = (self.luma @ images.float().flatten(2)).unflatten(2, images.shape[2:])
        faces = self.model(grey, boxes, image_index=index)
        return tuple(getattr(faces, name) for name in OUTPUTS)


def _translations() -> dict[Any, Any]:
    """Operations that ONNX Runtime runs several times as fast in these forms as in the exporter's own."""
    try:
        from onnx_ir import DataType
        from onnxscript import opset18 as op
    except ImportError as error:
        raise InputError('exporting needs the onnx extra: pip install "torchface[onnx]"') from error

    def index_select(values: Any, dim: int, index: Any) -> Any:
        return (op.GatherElements if len(values.shape) == 1 else op.Gather)(values, index, axis=dim)

    def lerp(start: Any, end: Any, weight: Any) -> Any:
        return op.Add(start, op.Mul(weight, op.Sub(end, start)))

    def frac(places: Any) -> Any:
        whole: Any = op.Cast(places, to=DataType.INT32)
        return op.Sub(places, op.CastLike(whole, places))

    aten = torch.ops.aten
    return {aten.index_select.default: index_select, aten.lerp.Tensor: lerp, aten.frac.default: frac}


def _tidy(graph: Any) -> None:
    """Drop the exporter's notes, which name this computer's folders, and what the branches hold twice or never use."""
    from onnx_ir.passes import common

    common.ClearMetadataAndDocStringPass()(graph)
    common.LiftSubgraphInitializersToMainGraphPass()(graph)
    common.DeduplicateHashedInitializersPass()(graph)
    common.RemoveUnusedNodesPass()(graph)


def export_onnx(model: Landmarker, path: Source, *, boxes: bool = False, size: tuple[int, int] | None = None) -> None:
    """Write a graph that takes `images`, uint8 `(B, 3, H, W)` of any size, and gives the tensors of `Faces`.

    With `boxes`, it has no detector, and also takes `given_boxes` `(N, 4)` and `given_index` `(N,)`.
    With `size`, a height and a width, it takes images of that size alone, and is faster.
    The point names are in the file's metadata.
    """
    if not boxes and model.detector is None:
        raise InputError("this model has no detector, so its graph must take boxes")
    if size is not None and not (len(size) == 2 and min(size) > 0 and size[0] * size[1] <= MAX_PIXELS):
        raise InputError(f"size must be a height and a width of 1 to {MAX_PIXELS:,} pixels in all, not {size}")
    any_size = torch.export.Dim.DYNAMIC
    example = torch.zeros(2, 3, *(size or (1500, 2100)), dtype=torch.uint8)
    inputs = {"images": (example, dict.fromkeys((0,) if size else (0, 2, 3), any_size))}
    if boxes:
        inputs["given_boxes"] = torch.tensor([[0.0, 0.0, 90.0, 90.0]]).repeat(5, 1), {0: any_size}
        inputs["given_index"] = torch.zeros(5, dtype=torch.long), {0: any_size}
    examples, shapes = zip(*inputs.values(), strict=True)
    with torch.no_grad():
        program = torch.onnx.export(
            _Job(model).eval(),
            examples,
            input_names=list(inputs),
            output_names=OUTPUTS,
            dynamic_shapes=shapes,
            custom_translation_table=_translations(),
            opset_version=18,  # from 19 on, ONNX Runtime pools several times as slowly
            verbose=False,
        )
    assert program is not None
    _tidy(program.model)
    program.model.metadata_props.update(names=json.dumps(model.names), info=json.dumps(model.info))
    with atomic_path(path) as partial:
        program.save(partial, external_data=False)
