import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from skimage.segmentation import active_contour
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from torchface.errors import InputError
from torchface.nn.ellipse import ellipse_points
from torchface.nn.filters import blur
from torchface.nn.snake import Snake, stiffness

Y, X = torch.meshgrid(torch.arange(64.0), torch.arange(80.0), indexing="ij")
FLAT = torch.zeros(1, 1, 64, 80)


def circle(radius, x=40.0, y=32.0, count=40):
    return ellipse_points(torch.tensor([[x, y]]), torch.full((2,), float(radius)), count)


def disc(radius, x=40, y=32):
    return (radius + 0.5 - torch.hypot(X - x, Y - y)).clamp(0, 1)[None, None]


def radii(points, x=40, y=32):
    return torch.hypot(points[..., 0] - x, points[..., 1] - y)


@pytest.mark.parametrize("ends", ["closed", "fixed"])
def test_converges_where_scikit_image_does(ends, device):
    if ends == "closed":
        across, start = torch.hypot((X - 41) / 1.3, Y - 31) - 17 - 2 * torch.sin(X / 7), circle(24, count=60)
    else:
        across = Y - 32 - 6 * torch.sin((X - 5) * math.tau / 70)
        start = torch.stack([torch.linspace(5, 75, 50), torch.full((50,), 32.0)], 1)[None]
    energy, weights = -torch.exp(-across.square() / 50), {"alpha": 0.05, "beta": 0.1, "gamma": 0.1}
    expected = active_contour(
        energy.double().numpy(),
        start[0].flip(1).double().numpy(),
        w_line=-1,
        w_edge=0,
        boundary_condition={"closed": "periodic"}.get(ends, ends),
        max_num_iter=1500,
        convergence=1e-4,
        **weights,
    )
    snake = Snake(ends=ends, **weights).to(device)
    found = snake(None, start.to(device), 1500, energy=energy[None, None].to(device)).cpu()
    assert (found - start).norm(dim=-1).max() > 4
    assert (found[0] - torch.from_numpy(expected).flip(1)).norm(dim=-1).max() < 0.5


@pytest.mark.parametrize("closed", [True, False])
def test_stiffness_is_the_papers_internal_energy(closed):
    x = torch.randn(9, dtype=torch.float64)
    first = sum((x[i] - x[i - 1]) ** 2 for i in range(0 if closed else 1, 9))
    second = sum((x[i - 2] - 2 * x[i - 1] + x[i]) ** 2 for i in range(0 if closed else 2, 9))
    torch.testing.assert_close(x @ stiffness(9, 0.3, 0.7, closed, x) @ x, 0.3 * first + 0.7 * second)


@pytest.mark.parametrize("count", [12, 128, 131])
def test_a_step_solves_the_semi_implicit_system(count, device):
    start = (circle(20, count=count) + torch.randn(1, count, 2)).double()
    system = stiffness(count, 0.5, 2.0, True, start) + 0.25 * torch.eye(count)
    expected = torch.linalg.solve(system, 0.25 * start - torch.tensor([0.5, 0]))
    snake = Snake(alpha=0.5, beta=2, gamma=0.25, max_move=100).to(device)
    torch.testing.assert_close(snake(None, start.to(device), 1, energy=(FLAT + X / 2).to(device)).cpu(), expected)
    assert snake(FLAT[:0].to(device), start[:0].to(device), 1).shape == (0, count, 2)


def test_blur_is_scipy_s():
    image = torch.rand(1, 1, 9, 20)
    expected = gaussian_filter(image[0, 0].numpy(), 2, mode="nearest", truncate=3)
    torch.testing.assert_close(blur(image, 2)[0, 0], torch.from_numpy(expected))


def test_several_snakes_find_their_own_edges(device):
    image = (disc(10, x=20) + disc(13, x=58)).to(device)
    start = torch.stack([circle(14, x=20), circle(10, x=58)], 1).to(device)
    snake = Snake().to(device)
    found = snake(image, start)
    assert (radii(found[:, 0], x=20) - 10).abs().max() < 0.7
    assert (radii(found[:, 1], x=58) - 13).abs().max() < 0.7
    torch.testing.assert_close(found[:, 1], snake(image, start[:, 1]), atol=0.01, rtol=0)


def test_a_batch_is_its_images_alone():
    images = torch.cat([disc(8 + index / 4) for index in range(30)])
    found = Snake()(images, circle(18).expand(30, -1, -1), 20)
    torch.testing.assert_close(found[-1:], Snake()(images[-1:], circle(18), 20))


@pytest.mark.parametrize(("w_line", "row"), [(1, 26), (-1, 38)])
def test_the_line_term_draws_an_open_curve_to_dark_or_bright(w_line, row):
    image = (0.5 + 0.5 * (Y == 38) - 0.5 * (Y == 26))[None, None]
    start = torch.stack([torch.linspace(10, 70, 20), torch.full((20,), 32.0)], 1)[None]
    found = Snake(alpha=0, w_line=w_line, w_edge=0, sigma=3, gamma=0.02, ends="free")(image, start)
    assert (found[..., 1] - row).abs().max() < 0.2
    torch.testing.assert_close(found[..., 0], start[..., 0], atol=0.01, rtol=0)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_balloon_reaches_a_far_edge_whichever_way_the_curve_runs(reverse):
    start = circle(5).flip(1) if reverse else circle(5)
    assert (radii(Snake(balloon=0.025)(disc(22), start)) - 22).abs().max() < 1
    assert radii(Snake()(disc(22), start)).max() < 5


def test_a_pressure_map_stops_the_curve_where_it_changes_sign():
    found = Snake(gamma=1)(None, circle(28), 60, pressure=2 * disc(12) - 1)
    assert (radii(found) - 12).abs().max() < 0.3


def test_a_spring_makes_the_start_the_shape_at_rest():
    start = circle(15) + torch.randn(1, 40, 2)
    torch.testing.assert_close(Snake(spring=0.1, alpha=1, beta=1)(FLAT, start), start)
    pushed = Snake(spring=0.1, alpha=0, beta=0, balloon=0.3)(FLAT, circle(15))
    assert (radii(pushed) - 18).abs().max() < 0.01


def test_history_and_bounds():
    snake, box = Snake(balloon=0.2, max_move=0.5), torch.tensor([[25.0, 20, 50, 45]])
    frames = snake(FLAT, circle(5), 80, bounds=box, history=True)
    assert frames.shape == (1, 81, 40, 2)
    assert torch.equal(frames[:, 0], circle(5))
    assert torch.equal(frames[:, 30], snake(FLAT, circle(5), 30, bounds=box))
    assert frames.diff(dim=1).abs().max() == pytest.approx(0.5, abs=1e-4)
    assert torch.equal(torch.cat([frames[:, -1].amin(1), frames[:, -1].amax(1)], 1), box)


@pytest.mark.parametrize(
    "options", [{}, {"ends": "fixed"}, {"ends": "free", "balloon": 0.1}, {"spring": 0.2, "balloon": 0.1}]
)
def test_gradients_reach_the_image_the_start_and_the_weights(options):
    snake = Snake(gamma=1.0, w_line=0.3, sigma=1.0, learnable=True, **options).double()
    names, weights = zip(*snake.named_parameters(), strict=True)
    image, start = torch.rand(1, 1, 8, 9).double(), (circle(2, 4.1, 3.6, count=5) + 0.1 * torch.rand(1, 5, 2)).double()

    def run(image, start, *weights):
        return torch.func.functional_call(snake, dict(zip(names, weights, strict=True)), (image, start, 3))

    inputs = (image.requires_grad_(), start.requires_grad_(), *weights)
    assert torch.autograd.gradcheck(run, inputs)
    assert all(gradient.any() for gradient in torch.autograd.grad(run(*inputs).square().sum(), inputs))


def test_memory_does_not_grow_with_the_steps():
    class Peak(TorchDispatchMode):
        def __init__(self):
            super().__init__()
            self.live, self.most = {}, 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            out = function(*args, **(kwargs or {}))
            if isinstance(out, torch.Tensor):
                self.live = {storage: size for storage, size in self.live.items() if not storage.expired()}
                self.live[StorageWeakRef(out.untyped_storage())] = out.untyped_storage().nbytes()
                self.most = max(self.most, sum(self.live.values()))
            return out

    def peak(steps, history=False):
        with torch.no_grad(), Peak() as mode:
            Snake(learnable=True)(FLAT, circle(20)[:, None].repeat(1, 50, 1, 1), steps, history=history)
        return mode.most

    assert peak(100) == peak(5) < peak(100, history=True) / 2


@given(
    st.floats(-3, 3),
    st.floats(0, 500),
    st.sampled_from(["closed", "free", "fixed"]),
    st.sampled_from([torch.float32, torch.float16, torch.bfloat16]),
    st.sampled_from([(1, 1), (2, 30), (64, 80)]),
)
def test_a_snake_that_collapses_or_leaves_stays_finite_and_inside(balloon, radius, ends, dtype, size):
    image, start = torch.full((1, 1, *size), 0.5, dtype=dtype, requires_grad=True), circle(radius, count=8).to(dtype)
    found = Snake(balloon=balloon, ends=ends).to(dtype)(image, start, 12)
    assert found.dtype == torch.float32
    assert ((found >= 0) & (found <= torch.tensor(size).flip(0) - 1)).all()
    assert torch.autograd.grad(found.mean() / 100, image)[0].isfinite().all()


def test_a_deflated_snake_does_not_turn_over_and_grow():
    assert radii(Snake(balloon=-0.05)(FLAT, circle(10), 150)).max() < 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Snake()(FLAT, circle(5, count=2)), "points must hold at least 3"),
        (lambda: Snake()(FLAT, circle(5)[0]), "points must have shape"),
        (lambda: Snake()(FLAT, circle(5).repeat(2, 1, 1)), "points must have shape"),
        (lambda: Snake()(FLAT, circle(math.nan)), "points holds NaN"),
        (lambda: Snake()(FLAT[0], circle(5)), "image must have shape"),
        (lambda: Snake()(None, circle(5)), "image is None"),
        (lambda: Snake()(FLAT, circle(5), energy=FLAT[..., 1:]), "energy must have shape"),
        (lambda: Snake()(FLAT, circle(5), -1), "steps"),
        (lambda: Snake()(FLAT, circle(5), bounds=torch.tensor([[9.0, 0, 1, 5]])), "bounds holds an inverted"),
        (lambda: Snake(gamma=0), "gamma"),
        (lambda: Snake(ends="loose"), "ends"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
