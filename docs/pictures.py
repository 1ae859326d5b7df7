"""Draw the README's picture and the numbered points: `python docs/pictures.py`."""

from pathlib import Path

import torch
from torchvision.transforms.v2.functional import resize

import torchface
from torchface.models.contours.pictures import draw_contours
from torchface.plots import new_figure

DOCS = Path(__file__).parent

if __name__ == "__main__":
    model = torchface.Landmarker.pretrained(min_face=80)
    image = resize(torchface.read_image(torchface.SAMPLE)[:, 20:220, 125:325], [400])
    covered = image.clone()
    covered[:, 135:195, 205:285] = image[:, 330:390, 40:120]
    covered = covered.rot90(1, (1, 2))
    faces = model(image)
    panels = [
        torchface.draw_faces(image, faces),
        torchface.draw_faces(covered, model(covered)),
        draw_contours(image, torchface.ContourLocalizer()(image, faces)),
    ]
    torchface.write_image(DOCS / "sample.jpg", torch.cat(panels, 2))

    figure = new_figure(7, 7)
    axes, points = figure.subplots(), faces.points[0]
    axes.imshow(image.permute(1, 2, 0), alpha=0.45)
    axes.scatter(*points.T, s=8, color="crimson")
    for number, (x, y) in enumerate(points.tolist()):
        axes.annotate(str(number), (x, y), xytext=(2, 2), textcoords="offset points", fontsize=7)
    axes.set(xlim=(95, 305), ylim=(320, 110))
    axes.set_axis_off()
    figure.savefig(DOCS / "points.jpg", dpi=110)
