"""Time torchface beside its peers, print which targets it meets, and rewrite docs/speed.md and its plot.

TORCHFACE_PEERS=... python benchmarks/speed.py
TORCHFACE_DATA=... python benchmarks/speed.py --device cuda
"""

import tempfile
from pathlib import Path

import click
import torch
from report import DOCS, check, rewrite, table

from torchface.plots import new_figure

PAGE = DOCS / "speed.md"


def _time(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.5 else (1e3, "ms") if seconds >= 1e-4 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def _beside_peers() -> None:
    import speed_cpu

    races = list(speed_cpu.races())
    for race in races:
        check(f"{race.work}, against {race.peer}", race.theirs / race.ours, at_least=race.target)
    rows = [
        [r.work, _time(r.ours), r.peer, _time(r.theirs), f"{r.theirs / r.ours:.2f}×", f"{r.target:g}×"] for r in races
    ]
    rewrite(PAGE, "races", table(["Work", "torchface", "Peer", "Peer's time", "Ratio", "Goal"], rows))
    figure = new_figure(8, 3.6)
    axes, shown = figure.subplots(), races[-2::-1]
    names = [f"{race.work}\n{race.peer}".replace("`", "") for race in shown]
    axes.bar_label(axes.barh(names, [race.theirs / race.ours for race in shown]), fmt="%.1f×", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.tick_params(axis="y", labelsize=7)
    axes.set_xlabel("Times as fast as the peer, on a CPU")
    figure.savefig(DOCS / "speed.png")


def _by_input() -> None:
    import speed_growth

    with tempfile.TemporaryDirectory() as folder:
        rows = [[name, *map(_time, times)] for name, *times in speed_growth.whole_photos(Path(folder))]
        rewrite(PAGE, "photos", table(["Photos", "Module", "ONNX, any size"], rows))
        rewrite(PAGE, "growth", table(["Work", "Each"], ([name, _time(t)] for name, t in speed_growth.other_work())))
        costs = speed_growth.programs(Path(folder))
    few, many, *huge = costs.values()
    check("Time for ten times the photos", many.seconds / few.seconds, at_most=11)
    check("Memory for ten times the photos", many.gigabytes / few.gigabytes, at_most=1.1)
    check("Gigabytes for 48 megapixels", max(cost.gigabytes for cost in huge), at_most=1.5)
    rows = [[name, _time(cost.seconds), f"{cost.gigabytes:.2f} GB"] for name, cost in costs.items()]
    rewrite(PAGE, "programs", table(["Program", "Time", "Peak memory"], rows))


def _rate(value: float | None) -> str:
    return "–" if value is None else f"{float(f'{value:.3g}'):,.0f}"


def _on_gpu(device: str, compiled: bool) -> None:
    import speed_gpu
    from gpu_ways import FACES, PHOTOS, SETS, Way, accuracy

    kinds = [("float32", ""), ("TF32", ""), ("float16", ""), ("float32", "graphs"), ("float16", "graphs")]
    ways = [Way(device, *kind) for kind in kinds + [("float16", "compiled")] * compiled]
    names, results = [way.name for way in ways], list(speed_gpu.landmarks(device, ways))
    best = {work: max(rates.values()) for work, rates, _ in results}
    check("Faces a second with boxes given", best[f"Boxes given, batch of {FACES:,}"], at_least=200_000)
    check("Photos a second", best[f"640×480, batch of {PHOTOS:,}"], at_least=15_000)
    rows = [[work, *(_rate(rates.get(name)) for name in names), f"{size:.2f} GB"] for work, rates, size in results]
    text = table(["Photos", *names, "Memory"], rows)
    rewrite(PAGE, "gpu", f"{torch.cuda.get_device_name(device)}, PyTorch {torch.__version__}:\n\n{text}")

    rows = []
    for name, errors, gaps in accuracy(ways):
        rows.append([name, *errors, *(f"{gap:.3f}" for gap in (gaps.mean(), gaps.quantile(0.999), gaps.max()))])
        if name.startswith("float32"):
            check(f"Largest gap to the CPU in {name}", gaps.max(), at_most=0.05)
    header = [f"{title}, {source}" for title in SETS.values() for source in ("photo", "box")]
    rewrite(PAGE, "gpu accuracy", table(["Way", *header, "Mean gap", "99.9%", "Largest"], rows))

    rows = [[work, _rate(rate)] for work, rate in (*speed_gpu.other_work(device), speed_gpu.command(device))]
    rewrite(PAGE, "gpu work", table(["Work", "Each second"], rows))


@click.command(help=__doc__)
@click.option("--device", default="cpu", show_default=True, help="A GPU is timed without the peers.")
@click.option("--compile/--no-compile", "compiled", default=True, help="On a GPU, also time torch.compile.")
def main(device: str, compiled: bool) -> None:
    with torch.no_grad():
        if device == "cpu":
            torch.set_num_threads(1)
            _beside_peers()
            _by_input()
        else:
            _on_gpu(device, compiled)


if __name__ == "__main__":
    main()
