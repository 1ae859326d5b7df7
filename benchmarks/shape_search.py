"""Morishita and Imaoka's results and their argument for LMedS, for both models. Rewrites docs/methods.md and its plots.

TORCHFACE_DATA=... python benchmarks/shape_search.py
"""

import torch
from accuracy_sets import faceless_test_half
from contest import matches_of, scenes_of, summary
from report import DOCS, check, rewrite, table
from scenes import Scene, covered
from torch import Tensor

from torchface import Landmarker, metrics, read_image
from torchface.nn import ShapeFit, ShapeModel, fit_helmert
from torchface.nn.affine import transform
from torchface.plots import plot_point_rates, plot_success_curve
from torchface.scoring import Matches

PAGE = DOCS / "methods.md"


class BestAlone(ShapeModel):
    def forward(self, candidates: Tensor, confidence: Tensor) -> ShapeFit:
        points, score = candidates[:, :, 0], confidence[..., 0]  # the finder's come best first
        return ShapeFit(points, score >= 0, score, fit_helmert(self.mean.expand_as(points), points))


class LeastSquares(BestAlone):
    """The model's shape that is nearest to all of the best candidates, right or wrong."""

    def forward(self, candidates: Tensor, confidence: Tensor) -> ShapeFit:
        fit = super().forward(candidates, confidence)
        local = transform(fit_helmert(fit.points, self.mean.expand_as(fit.points)), fit.points)
        basis = self.basis()
        shape = (local.flatten(1) @ basis.T @ basis).view_as(local)
        return fit._replace(points=transform(fit_helmert(shape, fit.points), shape))


SEARCHES = {"Best candidate alone": BestAlone, "Least-squares shape": LeastSquares, "LMedS search": ShapeModel}


def measure(name: str, scenes: list[Scene], search: type[ShapeModel] = ShapeModel) -> Matches:
    model = Landmarker.pretrained(name, min_face=40)
    model.shape.__class__ = search
    return matches_of(model, scenes)


def results() -> None:
    paper, rows = Landmarker.pretrained("paper"), []
    for name, tag, target in (("bioid", None, 99.1), ("muct-test", "frontal", 99.1), ("300w-common", None, 97)):
        scenes = [scene for scene in scenes_of(name) if tag is None or tag in scene.photo.tags[0]]
        errors = matches_of(paper, scenes).errors
        check(f"paper model's success, {name}", metrics.success(errors), at_least=target)
        rows.append([f"`{name}`" + (f", {tag}" if tag else ""), len(scenes), summary(errors)])
    rewrite(PAGE, "paper", table(["Set", "Faces", "Core error / success"], rows))


def argument() -> None:
    clean, patches = list(scenes_of("300w-common")), faceless_test_half().photos
    cases = {"Clean": clean}
    for case, parts in (("An eye covered", ("right_eye", "left_eye")), ("Mouth covered", ("mouth", "mouth"))):
        cases[case] = [
            covered(scene, parts[i % 2], read_image(patches[i % len(patches)].path), i % 4 < 2, seed=i)[0]
            for i, scene in enumerate(clean)
        ]
    runs = {
        (name, title): [measure(name, scenes, search) for scenes in cases.values()]
        for name in ("paper", "default")
        for title, search in SEARCHES.items()
    }
    text = table(["Model", "Search", *cases], ([*key, *(summary(m.errors) for m in row)] for key, row in runs.items()))
    print(text)
    rewrite(PAGE, "searches", text)
    curves = {title: runs["paper", title][0] for title in SEARCHES}
    plot_point_rates(curves).savefig(DOCS / "paper-points.png")
    plot_success_curve(curves).savefig(DOCS / "paper-threshold.png")


if __name__ == "__main__":
    torch.set_num_threads(1)
    results()
    argument()
