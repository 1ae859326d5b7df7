import torch

from torchface.io.images import read_image
from torchface.models.clip import Clip
from torchface.models.landmarker import Landmarker


def test_a_part_of_each_frame_gives_what_the_whole_does(sample_path, device):
    model, face = Landmarker.pretrained().to(device), read_image(sample_path)[:, 30:230, 130:330]
    frames, corners = torch.zeros(4, 3, 501, 733, dtype=torch.uint8), torch.tensor([[0, 0], [301, 177], [533, 301]])
    for frame, (x, y) in zip(frames[1:], corners, strict=True):
        frame[:, y : y + 200, x : x + 200] = face
    frames, index = frames.to(device), torch.arange(1, 4)
    boxes, roll = torch.tensor([48.0, 30, 140, 146]) + corners.repeat(1, 2), torch.tensor([0.0, 20, -10])
    whole = model(frames, boxes, image_index=index, roll=roll).points.cpu()
    torch.testing.assert_close(Clip(model, frames, 7).look(7 + index, boxes, roll).points, whole, atol=0.05, rtol=0)
