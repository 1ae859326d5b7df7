"""The whole job, from photos to points, as one ONNX graph."""

import copy
import json

import torch
from torch import Tensor, nn

from torchface.errors import InputError
from torchface.io.atomic import atomic_path
from torchface.io.checkpoint import Source
from torchface.models.landmarker import Landmarker

OUTPUTS = ("points", "confidence", "inliers", "boxes", "scores", "roll", "image_index")


class _Job(nn.Module):
    def __init__(self, model: Landmarker) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).cpu().float().eval()
        self.model.value_range = (0, 1)

    def forward(self, images: Tensor, boxes: Tensor | None = None, index: Tensor | None = None) -> tuple[Tensor, ...]:
        # ONNX Runtime has few int16 kernels, so the pyramid is float here.
        faces = self.model(images / 255, boxes, image_index=index)
        return tuple(getattr(faces, name) for name in OUTPUTS)


def export_onnx(model: Landmarker, path: Source, *, boxes: bool = False) -> None:
    """Write a graph that takes `images`, uint8 `(B, 3, H, W)` of any size, and gives the tensors of `Faces`.

    With `boxes`, it has no detector, and also takes `given_boxes` `(N, 4)` and `given_index` `(N,)`.
    The point names are in the file's metadata.
    """
    if not boxes and model.detector is None:
        raise InputError("this model has no detector, so its graph must take boxes")
    try:
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise InputError('exporting needs the onnx extra: pip install "torchface[onnx]"') from error
    any_size = torch.export.Dim.DYNAMIC
    inputs = {"images": (torch.zeros(2, 3, 1500, 2100, dtype=torch.uint8), {0: any_size, 2: any_size, 3: any_size})}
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
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props.update(names=json.dumps(model.names), info=json.dumps(model.info))
    with atomic_path(path) as partial:
        program.save(partial, external_data=False)
