"""The command line that the recipes share."""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

from torchface.train import Options

RUNS = Path(__file__).parents[1] / "runs"


def start(name: str, options: Options) -> tuple[Path, Options]:
    """The output and the options, as the arguments change them. The same arguments resume an unfinished run."""
    parser = argparse.ArgumentParser(description=f"Train the {name} checkpoint. Set TORCHFACE_DATA first.")
    parser.add_argument("--output", type=Path, default=RUNS / f"{name}.safetensors")
    parser.add_argument("--steps", type=int, default=options.steps)
    parser.add_argument("--batch-size", type=int, default=options.batch_size)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--device")
    parser.add_argument("--mixed-precision", action="store_true", default=None, help="bfloat16 on a CPU too")
    parser.add_argument("--overwrite", action="store_true")
    arguments = vars(parser.parse_args())
    torch.backends.cudnn.benchmark = True
    return arguments.pop("output"), replace(options, **arguments)
