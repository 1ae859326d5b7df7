"""The section of docs/accuracy.md that holds yaw and pitch against the angles between MUCT's five cameras."""

import torch
from contest import Contest, labels_of
from report import figure, table
from torch import Tensor

from torchface.evaluation import predict
from torchface.io.images import read_image

CAMERAS = ("Half aside", "Aside", "Below", "Above")
"""Those that the file names call b to e."""


def lines_of_sight(views: Tensor) -> Tensor:
    """(V, 3), up to a common turn, for one solid's points (V, K, 2) in three or more views, after Tomasi and Kanade."""
    left, sizes, _ = torch.linalg.svd((views - views.mean(1, keepdim=True)).mT.flatten(0, 1), full_matrices=False)
    cameras = (left[:, :3] * sizes[:3]).view(-1, 2, 3)
    # The symmetric metric under which each camera's two rows are square to each other and equally long.
    across, down = cameras[:, 0, :, None], cameras[:, 1, :, None]
    conditions = torch.cat([across * across.mT - down * down.mT, across * down.mT + down * across.mT])
    row, column = torch.triu_indices(3, 3)
    upper = torch.linalg.svd(conditions[:, row, column] * (1 + (row != column))).Vh[-1]
    metric = upper.new_zeros(3, 3).index_put((row, column), upper).index_put((column, row), upper)
    cameras = cameras @ torch.linalg.cholesky(metric * metric.trace().sign())
    return torch.nn.functional.normalize(torch.linalg.cross(cameras[:, 0], cameras[:, 1]), dim=1)


def pose(contest: Contest) -> str:
    """The change of angle from the frontal camera to each other one, by the labels and by the model."""
    photos = sorted(labels_of("muct-test").photos, key=lambda photo: photo.path.stem[:6])
    if "".join(photo.path.stem[5] for photo in photos) != "abcde" * (len(photos) // 5):
        raise SystemExit("muct-test must have all five photos of each sitting.")
    labelled = torch.stack([photo.points[0] for photo in photos]).unflatten(0, (-1, 5)).double()
    labelled = labelled[:, :, labelled.isfinite().all(3).any(1).any(0)]
    labelled = labelled[labelled.isfinite().flatten(1).all(1)]
    sight = lines_of_sight(labelled.mean(0))
    faces = predict(contest.model, (read_image(photo.path) for photo in photos))
    angles = torch.stack([torch.cat([found[0].yaw, found[0].pitch]) for found in faces]).unflatten(0, (-1, 5))
    rows = []
    for number, name in enumerate(CAMERAS, 1):
        spread, mean = torch.std_mean(angles[:, number] - angles[:, 0], 0)
        changes = (f"{figure(mean[n], '+.1f', '°')} ± {figure(spread[n], '.1f')}" for n in (0, 1))
        rows.append([name, figure((sight[number] @ sight[0]).acos().rad2deg(), ".1f", "°"), *changes])
    return table(["Camera", "Angle from the front", "Change in `yaw`", "Change in `pitch`"], rows)
