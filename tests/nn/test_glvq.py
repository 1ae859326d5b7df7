import pytest
import torch
import torch.nn.functional as F
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from torchface import InputError
from torchface.nn import GLVQ, MCELoss, glvq_confidence, misclassification

small = st.integers(1, 4)


@given(small, small, small, st.none() | small)
def test_distances_match_a_broadcast(features, classes, per_class, groups):
    glvq = GLVQ(features, classes, per_class, groups=groups)
    x = torch.randn(3, 2, features)
    spread = x.view(3, 2, *[1] * (glvq.prototypes.ndim - 1), features)
    expected = (spread - glvq.prototypes).square().sum(-1).amin(-1)
    torch.testing.assert_close(glvq(x), expected, atol=1e-5, rtol=1e-4)
    assert torch.equal(glvq.predict(x), expected.argmin(-1))


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("groups", [None, 4])
def test_dense_is_the_layer_on_every_patch(device, kernel, groups):
    glvq = GLVQ(5, 3, 2, groups=groups, kernel_size=kernel).to(device).double()
    maps = torch.randn(2, 5, 6, 7, device=device, dtype=torch.float64)
    expected = glvq(F.unfold(maps, kernel).mT).movedim(1, -1).unflatten(-1, (7 - kernel, 8 - kernel))
    torch.testing.assert_close(glvq.dense(maps), expected)


@pytest.mark.parametrize("xi", [1.0, 7.0])
def test_a_step_is_the_corrected_equations_5_and_6(xi):
    glvq = GLVQ(6, 3, 4).double()
    x, label, rate = torch.randn(6, dtype=torch.float64), 1, 0.1
    before = glvq.prototypes.detach().clone()
    MCELoss(xi)(glvq(x), torch.tensor(label)).backward()
    torch.optim.SGD(glvq.parameters(), rate).step()

    distances = {(c, p): float((x - before[c, p]).square().sum()) for c in range(3) for p in range(4)}
    right = min((key for key in distances if key[0] == label), key=distances.get)
    wrong = min((key for key in distances if key[0] != label), key=distances.get)
    d_k, d_l = distances[right], distances[wrong]
    loss = torch.tensor(xi * (d_k - d_l) / (d_k + d_l), dtype=torch.float64).sigmoid()
    w = 4 * loss * (1 - loss)
    expected = before.clone()
    expected[right] += rate * xi * w * d_l / (d_k + d_l) ** 2 * (x - before[right])
    expected[wrong] -= rate * xi * w * d_k / (d_k + d_l) ** 2 * (x - before[wrong])
    torch.testing.assert_close(glvq.prototypes.detach(), expected, atol=1e-12, rtol=0)


def test_gradcheck():
    glvq, labels = GLVQ(3, 2, 2, groups=2, kernel_size=2).double(), torch.randint(2, (1, 2, 2, 2))
    maps = torch.randn(1, 3, 3, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda maps: MCELoss()(glvq.dense(maps).movedim(2, -1), labels), maps)


def test_xi_moves_on_step_alone_and_is_saved(device):
    loss = MCELoss(1.0, 100.0, steps=4).to(device)
    loss(torch.rand(3, 2, device=device), torch.zeros(3, dtype=torch.long, device=device))
    assert loss.xi == 1
    loss.step()
    resumed = MCELoss(1.0, 100.0, steps=4)
    resumed.load_state_dict(loss.state_dict())
    resumed.step()
    assert float(resumed.xi) == pytest.approx(10)
    for _ in range(9):
        resumed.step()
    assert float(resumed.xi) == pytest.approx(100)


def test_a_sample_on_both_prototypes_gives_no_nan():
    glvq = GLVQ(2, prototypes=torch.ones(2, 1, 2))
    distances = glvq(torch.ones(1, 2))
    MCELoss()(distances, torch.tensor([0])).backward()
    assert glvq_confidence(distances) == 0
    assert glvq.prototypes.grad.isfinite().all()


def test_prototypes_start_from_their_own_class(device):
    centres = torch.tensor([[0.0, 0], [9, 9], [0, 9], [9, 0]], device=device)
    x = centres.repeat(50, 1) + 0.1 * torch.randn(200, 2, device=device)
    labels = torch.tensor([0, 0, 1, 1], device=device).repeat(50)  # exclusive or
    glvq = GLVQ(2, 2, 8, groups=2).to(device)
    both = torch.stack([labels, 1 - labels], 1)
    glvq.init_from_data(x, both)
    assert torch.equal(glvq.predict(x), both)


def test_one_prototype_starts_at_the_class_mean():
    x, labels = torch.randn(30, 4), torch.arange(30) % 3 - 1
    glvq = GLVQ(4)
    glvq.init_from_data(x, labels)
    torch.testing.assert_close(glvq.prototypes[:, 0], torch.stack([x[labels == c].mean(0) for c in (0, 1)]))


def test_it_is_a_head_for_a_torchvision_backbone():
    net = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1])
    net.fc = GLVQ(512, num_classes=3, prototypes_per_class=2)

    def batch():
        labels = torch.arange(12) % 3
        return torch.randn(12, 3, 16, 16) + F.one_hot(labels)[..., None, None], labels

    loss, optimiser = MCELoss(10.0, 30.0, steps=15), torch.optim.Adam(net.parameters(), 1e-3)
    for _ in range(15):
        images, labels = batch()
        optimiser.zero_grad()
        loss(net(images), labels).backward()
        optimiser.step()
        loss.step()
    images, labels = batch()
    assert torch.equal(net(images).argmin(1), labels)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GLVQ(4)(torch.zeros(2, 5)), r"x must have shape \(\.\.\., 4\)"),
        (lambda: GLVQ(4).dense(torch.zeros(1, 3, 2, 2)), "maps must have shape"),
        (lambda: GLVQ(4, prototypes_per_class=0), "prototypes_per_class"),
        (lambda: GLVQ(4, prototypes=torch.zeros(2, 4)), "prototypes must have shape"),
        (lambda: GLVQ(4).init_from_data(torch.zeros(3, 4), torch.zeros(3).long()), "no sample of class 1"),
        (lambda: GLVQ(4).init_from_data(torch.zeros(3, 4), torch.arange(3)), "from -1 to 1"),
        (lambda: misclassification(torch.zeros(3, 2), torch.zeros(3)), "class numbers"),
        (lambda: misclassification(torch.zeros(3, 2), torch.arange(3)), "class numbers"),
        (lambda: MCELoss(5, 1), "xi"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("kernel", [1, 2])
def test_data_far_from_the_origin_keeps_its_precision(kernel):
    near, maps = GLVQ(3, kernel_size=kernel), torch.randn(2, 3, 4, 4)
    far = GLVQ(3, kernel_size=kernel, prototypes=near.prototypes + 1e4)
    torch.testing.assert_close(far.dense(maps + 1e4), near.dense(maps), atol=0.03, rtol=0)
