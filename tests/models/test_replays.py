"""A model with `cuda_graphs=True` gives what a plain one does, whatever happens between its calls."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils._pytree import tree_leaves

import torchface
from torchface import Landmarker, read_image
from torchface.models import replays

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
IMAGE = read_image(torchface.SAMPLE)[:, :256, 96:352]
BOX = torch.tensor([[81.0, 60.0, 176.0, 178.0]])


class Rerunner:
    """Stands in for the recorder on a CPU. Like a graph, it keeps the first work that it gets for a key."""

    def __init__(self, pixels):
        self.pixels, self.graphs = torch.cat([pixels, pixels]), {}

    def replay(self, key, run, pixels, tensors):
        self.pixels[: len(pixels)] = pixels
        return self.graphs.setdefault(key, run)(self.pixels, *tensors)


@pytest.fixture
def pair(device, replayed):
    return [Landmarker.pretrained(cuda_graphs=graphs).to(device) for graphs in (True, False)]


@pytest.fixture
def replayed(monkeypatch, device):
    if device.type == "cpu":
        monkeypatch.setattr(replays, "_recordable", lambda like: True)
        monkeypatch.setattr(replays, "_Recorder", Rerunner)
    calls, replay = [], replays._Recorder.replay
    monkeypatch.setattr(replays._Recorder, "replay", lambda *arguments: calls.append(None) or replay(*arguments))
    return calls


def photos(count, shift=0, device="cuda"):
    return torch.stack([IMAGE.roll(shift + 3 * n, 2) for n in range(count)]).to(device)


def same(found, expected, atol=0.01):
    torch.testing.assert_close(tree_leaves(found), tree_leaves(expected), atol=atol, rtol=0)


def warmed(model):
    for _ in range(2):
        model(photos(1))
    return model


def test_new_photos_give_new_results_and_leave_the_old(pair, device, replayed):
    calls = [(photos(2, shift, device),) for shift in (0, 5, 9)]
    calls += [([IMAGE[:, : 200 + 9 * n].to(device)] * n, BOX.repeat(n, 1)) for n in (1, 3, 2, 5, 6, 1)]
    calls += [(photos(2, 0, device) * 0,), (photos(2, 0, device) / 255,)]
    fast, plain = ([model(*arguments) for arguments in calls] for model in pair)
    same(fast, plain)
    assert len(replayed) == 12


def test_copies_and_gradients_work(pair, device, replayed):
    image = photos(1, 0, device) / 255
    for _ in range(2):
        pair[0](image)
    for other in (copy.deepcopy(pair[0]), pickle.loads(pickle.dumps(pair[0]))):
        assert other.replays.enabled and other.detector.replays.enabled
        same(other(image), pair[1](image))
    image.requires_grad_()
    same(*(torch.autograd.grad(model(image).points.sum(), image) for model in pair))
    assert len(replayed) == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "reread", 1.0),
        lambda model: setattr(model.detector, "min_face", 60),
        lambda model: setattr(model.shape, "min_confidence", 0.99),
        lambda model: model.finder.offsets.bias.add_(0.5),
        lambda model: setattr(model.finder.offsets, "bias", torch.nn.Parameter(model.finder.offsets.bias + 1, False)),
        lambda model: model.double(),
    ],
)
def test_a_change_to_the_model_counts(pair, device, change):
    image, (fast, plain) = photos(1, 0, device), pair
    before = [fast(image) for _ in range(2)][-1]
    change(fast), change(plain)
    with pytest.raises(AssertionError):
        same(before, plain(image))
    for _ in range(3):
        same(fast(image), plain(image))


@needs_cuda
def test_each_precision_and_option_has_its_own_graph():
    model = warmed(Landmarker.pretrained(cuda_graphs=True).cuda().requires_grad_(False))
    exact = model(photos(1)).points
    for mode in (torch.autocast("cuda", torch.bfloat16), torch.backends.cudnn.flags(enabled=True, allow_tf32=True)):
        with mode:
            rounded = warmed(model)(photos(1)).points
        assert 0 < (rounded - exact).abs().max() < 2
    assert torch.equal(model(photos(1)).points, exact)
    assert all(model(photos(1), maps=True).maps is not None for _ in range(3))


@needs_cuda
def test_threads_streams_and_inference_mode_share_a_model():
    model = Landmarker.pretrained(cuda_graphs=True).cuda()
    with torch.inference_mode():
        warmed(model)

    def work(shift):
        with torch.cuda.stream(torch.cuda.Stream()):
            return model(photos(1, shift)).to("cpu")

    expected = [work(shift) for shift in range(12)]
    assert not expected[0].points.is_inference()
    with ThreadPoolExecutor(4) as pool:
        same(list(pool.map(work, range(12))), expected, atol=0)


def test_the_number_of_graphs_is_bounded(monkeypatch, device, replayed):
    monkeypatch.setattr(replays, "MAX_GRAPHS", 1)
    detector = torchface.Detector.pretrained(cuda_graphs=True).to(device)
    assert [len(detector(photos(count, 0, device))) for count in (2, 2, 1, 1, 1, 2)] == [2, 2, 1, 1, 1, 2]
    assert len(replayed) == 2
