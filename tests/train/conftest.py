import csv
import math
import random

import pytest
from PIL import Image, ImageDraw

CORNERS = {"tip": (0, -0.5), "left_foot": (0.4, 0.5), "right_foot": (-0.4, 0.5)}


@pytest.fixture(scope="session")
def triangles(tmp_path_factory):
    """A CSV of triangles, which are no faces, with their boxes and corners."""
    folder, draws = tmp_path_factory.mktemp("triangles"), random.Random(0)
    with (folder / "labels.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["image", "x1", "y1", "x2", "y2", *(f"{name}_{axis}" for name in CORNERS for axis in "xy")])
        for number in range(30):
            centre = complex(draws.uniform(45, 75), draws.uniform(45, 75))
            turn = draws.uniform(40, 60) * math.e ** (1j * draws.uniform(-0.3, 0.3))
            corners = [centre + turn * complex(x + draws.gauss(0, 0.05), y) for x, y in CORNERS.values()]
            xs, ys = [round(z.real) for z in corners], [round(z.imag) for z in corners]
            image = Image.new("L", (120, 120), draws.randrange(20, 80))
            ImageDraw.Draw(image).polygon(list(zip(xs, ys, strict=True)), draws.randrange(170, 250))
            image.save(folder / f"{number}.png")
            points = [value for pair in zip(xs, ys, strict=True) for value in pair]
            rows.writerow(
                [
                    f"{number}.png",
                    min(xs),
                    min(ys),
                    max(xs),
                    max(ys),
                    *([*points[:4], "", ""] if number == 3 else points),
                ]
            )
    return folder / "labels.csv"
