import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torchvision.transforms.v2.functional import resize

import torchface
from torchface import Landmarker, read_image
from torchface.cli import main

onnxruntime = pytest.importorskip("onnxruntime")
IMAGE = read_image(torchface.SAMPLE)[None]
COVERED, LOST = IMAGE.clone(), IMAGE.clone()  # read twice; and read again from a new frame
COVERED[..., 130:160, 200:250] = LOST[..., 90:180, 170:250] = 90


def session(tmp_path, *options):
    done = CliRunner().invoke(main, ["export", str(tmp_path / "job.onnx"), *options])
    assert done.exit_code == 0, done.output
    return onnxruntime.InferenceSession(tmp_path / "job.onnx")


def same(graph, faces, **inputs):
    outputs = graph.run(None, {name: value.contiguous().numpy() for name, value in inputs.items()})
    for output, value in zip(graph.get_outputs(), outputs, strict=True):
        np.testing.assert_allclose(value * 1.0, getattr(faces, output.name) * 1.0, atol=0.05, err_msg=output.name)


def test_the_whole_job_at_any_size(tmp_path):
    graph, model = session(tmp_path), Landmarker.pretrained()
    assert json.loads(graph.get_modelmeta().custom_metadata_map["names"]) == list(model.names)
    assert str(torchface.SAMPLE.parents[1]).encode() not in (tmp_path / "job.onnx").read_bytes()
    batch = torch.cat([IMAGE, IMAGE * 0, IMAGE.flip(2), COVERED])[..., 20:, :401]
    for images, count in [
        (IMAGE, 1),
        (LOST, 1),
        (batch, 3),
        (resize(IMAGE, [120]), 1),
        (resize(IMAGE, [2300]), 1),
        (IMAGE[..., :1, :9], 0),
    ]:
        faces = model(images)
        assert len(faces) == count
        same(graph, faces, images=images)


def test_given_boxes(tmp_path):
    graph, model = session(tmp_path, "--with-boxes", "--model=paper"), Landmarker.pretrained("paper")
    boxes = torch.tensor([[177.0, 60.0, 272.0, 178.0], [170.0, 66.0, 280.0, 170.0]])
    for images, index in (
        (IMAGE, torch.tensor([0, 0])),
        (torch.cat([COVERED, IMAGE])[..., :300], torch.tensor([1, 0])),
    ):
        same(graph, model(images, boxes, image_index=index), images=images, given_boxes=boxes, given_index=index)


def test_a_checkpoint_is_not_overwritten(tmp_path):
    done = CliRunner().invoke(main, ["export", str(tmp_path / "model.safetensors")])
    assert done.exit_code == 1 and ".onnx" in done.output


def test_a_fixed_size(tmp_path):
    graph = session(tmp_path, "--width=400", "--height=330", "--min-face=50", "--model=paper")
    assert graph.get_inputs()[0].shape[1:] == [3, 330, 400]
    images = torch.cat([IMAGE, IMAGE * 0, IMAGE.flip(3)])[..., :330, :400]
    faces = Landmarker.pretrained("paper", min_face=50)(images)
    assert faces.image_index.tolist() == [0, 2]
    same(graph, faces, images=images)


@pytest.mark.parametrize(
    ("options", "cause"), [(["--width=9"], "go together"), (["--width=99999", "--height=99999"], "pixels in all")]
)
def test_a_bad_size(tmp_path, options, cause):
    done = CliRunner().invoke(main, ["export", str(tmp_path / "job.onnx"), *options])
    assert done.exit_code and cause in done.output and not list(tmp_path.iterdir())
