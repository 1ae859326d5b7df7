"""Time the contour layers beside scikit-image and pyclustering on one thread, and rewrite docs/contours.md's table.

OMP_NUM_THREADS=1 TORCHFACE_PEERS=... python benchmarks/contours_speed.py
"""

import os
import statistics
import subprocess
import sys

import torch
from report import DOCS, check, rewrite, table
from skimage.segmentation import active_contour
from timing import photos, seconds

from torchface.models.contours import ContourLocalizer
from torchface.nn.ellipse import ellipse_points
from torchface.nn.pcnn import PCNN
from torchface.nn.snake import Snake

ROUNDS = 5
PYCLUSTERING = """
import sys, time
from pyclustering.nnet import conn_represent, conn_type
from pyclustering.nnet.pcnn import pcnn_network
stimulus = [value / 255 for value in sys.stdin.buffer.read()]
network = pcnn_network(256 * 256, None, conn_type.GRID_EIGHT, conn_represent.LIST, 256, 256, ccore=False)
start = time.process_time()
network.simulate(10, stimulus)
print(time.process_time() - start)
"""


def pyclustering_seconds(grey: torch.Tensor) -> float:
    """Ten steps on a 256×256 image, without the time to build the network. Its C++ core needs over 6 GiB for this."""
    command = [os.environ.get("TORCHFACE_PEERS", sys.executable), "-c", PYCLUSTERING]
    done = subprocess.run(command, input=(grey * 255).byte().numpy().tobytes(), capture_output=True, check=False)
    if done.returncode:
        raise SystemExit(f"Set TORCHFACE_PEERS to a Python that has pyclustering.\n{done.stderr.decode()}")
    return float(done.stdout)


@torch.no_grad()
def main() -> None:
    torch.set_num_threads(1)
    grey = photos(64, 256, 256)[0].float().mean(1, keepdim=True) / 255
    start = ellipse_points(torch.full((64, 2), 127.5), torch.full((2,), 100.0), 200)
    portraits, snake, network, localizer = photos(32)[0], Snake(), PCNN(), ContourLocalizer()
    image, curve = grey[0, 0].double().numpy(), start[0].flip(1).double().numpy()
    peers = {
        "scikit-image": lambda: seconds(
            lambda: active_contour(image, curve, max_num_iter=250, convergence=0), budget=0
        ),
        "pyclustering": lambda: pyclustering_seconds(grey[0]),
    }
    cases = {
        "`Snake`, each of 64": (lambda: snake(grey, start, 250), 64, "scikit-image", 100),
        "`Snake`, one alone": (lambda: snake(grey[:1], start[:1], 250), 1, "scikit-image", 8),
        "`PCNN`, one image": (lambda: network(grey[:1], 10), 1, "pyclustering", 200),
        "`ContourLocalizer`, each of 32 portraits": (lambda: localizer(portraits), 32, "scikit-image", 10),
    }
    times: dict[str, list[float]] = {name: [] for name in (*peers, *cases)}
    for _ in range(ROUNDS):  # taking turns, so that a busy moment slows both sides
        for name, run in peers.items():
            times[name].append(run())
        for name, (work, count, *_) in cases.items():
            times[name].append(seconds(work, budget=0.2) / count)
    ms = {name: 1000 * statistics.median(values) for name, values in times.items()}
    rows = []
    for name, (*_, peer, target) in cases.items():
        check(name, ms[peer] / ms[name], at_least=target)
        rows.append([name, f"{ms[name]:.2f} ms", f"{peer}, {ms[peer]:.0f} ms", f"{ms[peer] / ms[name]:.0f}×"])
    text = table(["Work", "torchface", "Peer", "Ratio"], rows)
    print(f"\n{text}")
    rewrite(DOCS / "contours.md", "speed", text)


if __name__ == "__main__":
    main()
