"""Pictures of an evaluation: Morishita and Imaoka's two plots, and a sheet of the worst faces."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch

from torchface import metrics
from torchface.errors import InputError
from torchface.io.images import read_image
from torchface.io.labels.types import Labels
from torchface.scoring import Matches

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def new_figure(width: float, height: float) -> "Figure":
    """A figure of this size in inches, which needs no display and leaves pyplot's state alone."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise InputError("plots need matplotlib: pip install 'torchface[plot]'") from error
    return Figure(figsize=(width, height), dpi=120, layout="constrained")


def plot_point_rates(runs: Mapping[str, Matches], threshold: float = metrics.SUCCESS) -> "Figure":
    """For each point, the share of faces in which it is within `threshold`: one row of bars for each named run."""
    names = list(dict.fromkeys(name for matches in runs.values() for name in matches.names))
    figure = new_figure(max(6, 1.5 + 0.18 * len(names)), 4.5)
    axes, width = figure.subplots(), 0.8 / len(runs)
    for number, (label, matches) in enumerate(runs.items()):
        places = [names.index(name) - 0.4 + width * (number + 0.5) for name in matches.names]
        axes.bar(places, metrics.success(matches.point_errors, threshold).tolist(), width, label=label)
    axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8, parse_math=False)
    axes.set(ylim=(0, 100), xlim=(-0.7, len(names) - 0.3), ylabel="Faces (%)")
    axes.set_title(f"Each point within {threshold:g}% of the {matches.unit}")
    axes.legend(loc="lower right")
    return figure


def plot_success_curve(runs: Mapping[str, Matches], limit: float = metrics.CAP) -> "Figure":
    """The share of faces whose error is under a threshold, from 0 to `limit`: one curve for each named run."""
    figure, thresholds = new_figure(6, 4.5), torch.linspace(0, limit, 251)
    axes = figure.subplots()
    for label, matches in runs.items():
        axes.plot(thresholds, metrics.success(matches.errors[:, None], thresholds), label=label)
    axes.set(xlim=(0, limit), ylim=(0, 100.5), xlabel=f"Threshold (% of the {matches.unit})", ylabel="Success (%)")
    axes.set_title("Faces whose mean error is under a threshold")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    return figure


def plot_worst_faces(labels: Labels, matches: Matches, count: int = 24, columns: int = 6) -> "Figure":
    """The `count` worst faces, worst first. A line joins each result (green, or orange if supplied) to its label."""
    worst = matches[matches.errors.nan_to_num(-1, torch.inf).argsort(descending=True, stable=True)[:count]]
    columns = min(columns, len(worst))
    rows = -(-len(worst) // columns)
    figure = new_figure(2.2 * columns, 2.5 * rows)
    for number, error in enumerate(worst.errors.tolist()):
        path, box = labels.photos[int(worst.photo[number])].path, worst.boxes[number]
        truth, points, seen = worst.truth[number], worst.points[number], worst.inliers[number]
        (x, y), reach = ((box[:2] + box[2:]) / 2).tolist(), 0.8 * float((box[2:] - box[:2]).max()) + 1
        left, top = max(0, int(x - reach)), max(0, int(y - reach))
        crop = read_image(path)[:, top : max(0, int(y + reach)) + 1, left : max(0, int(x + reach)) + 1]
        axes = figure.add_subplot(rows, columns, number + 1)
        if crop.numel():
            extent = (left - 0.5, left + crop.shape[2] - 0.5, top + crop.shape[1] - 0.5, top - 0.5)
            axes.imshow(crop.permute(1, 2, 0).numpy(), extent=extent)
        axes.plot(*torch.stack([truth, points]).unbind(-1), color="white", linewidth=0.6)
        axes.scatter(truth[:, 0], truth[:, 1], s=3, color="white", linewidths=0)
        axes.scatter(points[seen, 0], points[seen, 1], s=7, color="#48ff80", linewidths=0, zorder=3)
        axes.scatter(points[~seen, 0], points[~seen, 1], s=7, color="#ff7030", linewidths=0, zorder=3)
        verdict = "not found" if error == torch.inf else f"{error:.1f}%"
        name = path.name[-28:].encode("ascii", "replace").decode()  # The default font lacks most scripts.
        axes.set_title(f"{name}\n{verdict}", fontsize=8, parse_math=False)
        axes.set(xlim=(x - reach, x + reach), ylim=(y + reach, y - reach), aspect="equal")
        axes.set_axis_off()
    return figure
