import math
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchface import metrics
from torchface.points import ALL_70, CORE_13, eye_axis

CORE = [ALL_70.index(name) for name in CORE_13]


def test_face_errors_follow_their_definitions(device):
    truth = torch.rand(5, 70, 2, dtype=torch.float64) * 100
    points = truth + torch.randn_like(truth)
    truth[1, 31] = torch.nan  # A nose wing.
    arguments = points.to(device), truth.to(device), ALL_70
    core, nme, pupil = (f(*arguments).tolist() for f in (metrics.core_errors, metrics.nme_68, metrics.pupil_errors))
    for face, (p, t) in enumerate(zip(points.numpy(), truth.numpy(), strict=True)):
        miss = 100 * np.linalg.norm(p - t, axis=1)
        assert core[face] == pytest.approx(np.nanmean(miss[CORE]) / math.dist(t[36] + t[39], t[42] + t[45]) * 2)
        assert nme[face] == pytest.approx(miss[:68].mean() / math.dist(t[36], t[45]), nan_ok=True)
        assert pupil[face] == pytest.approx(miss[68:].max() / math.dist(t[68], t[69]))


def test_a_face_not_found_fails_and_one_without_an_eye_corner_is_left_out():
    truth = torch.rand(3, 70, 2) * 100
    points = truth.clone()
    points[1], truth[2, 36] = torch.nan, torch.nan
    errors = metrics.core_errors(points, truth, ALL_70)
    assert (metrics.capped_mean(errors), metrics.success(errors)) == (12.5, 50)


def test_an_offset_in_the_frame_of_the_eyes_is_removed_despite_outliers(device):
    truth = torch.randn(9, 70, dtype=torch.complex128) * 50
    axis = (truth[:, 42] + truth[:, 45] - truth[:, 36] - truth[:, 39]) / 2
    points = truth + axis[:, None] * torch.randn(70, dtype=torch.complex128)
    points[0] += 30
    points, truth = torch.view_as_real(points).to(device), torch.view_as_real(truth).to(device)
    points[1] = torch.nan
    levelled = metrics.remove_offsets(points, truth, eye_axis(truth, ALL_70))
    torch.testing.assert_close(levelled[2:], truth[2:])
    torch.testing.assert_close(levelled[0, :, 0], truth[0, :, 0] + 30)
    assert levelled[1].isnan().all()


def iou(a, b):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


@given(st.integers(0, 10_000), st.integers(0, 12))
def test_ap_equals_the_pascal_voc_loop(seed, count):
    torch.manual_seed(seed)
    boxes, truth = (torch.rand(n, 2).repeat(1, 2) * 20 + torch.tensor([0, 0, 15, 15]) for n in (count, 5))
    scores, ignore = torch.rand(count), torch.tensor([False, True, False, False, False])
    taken, outcomes = set(), []
    for row in scores.argsort(descending=True):
        overlap, face = max((iou(boxes[row].tolist(), box), i) for i, box in enumerate(truth.tolist()))
        if overlap < 0.4 or not ignore[face]:
            outcomes.append(overlap >= 0.4 and face not in taken)
            taken |= {face} if overlap >= 0.4 else set()
    precision = np.cumsum(outcomes) / np.arange(1, len(outcomes) + 1)
    expected = 100 * sum(precision[i:].max() for i, hit in enumerate(outcomes) if hit) / 4
    hits = metrics.match_boxes(boxes, scores, truth, ignore)
    assert float(metrics.average_precision(scores, hits, 4)) == pytest.approx(expected, rel=1e-5)
    assert metrics.false_alarms(scores, hits, 0) == outcomes.count(False)


@given(st.lists(st.integers(0, 5), min_size=1), st.lists(st.integers(0, 5), min_size=1))
def test_auroc_counts_pairs(positives, negatives):
    expected = np.mean([(p > n) + (p == n) / 2 for p, n in product(positives, negatives)])
    scores = torch.tensor(positives + negatives).float()
    assert float(metrics.auroc(scores, torch.arange(len(scores)) < len(positives))) == pytest.approx(expected)


def test_auroc_of_one_class_is_nan(device):
    assert metrics.auroc(torch.rand(3, device=device), torch.ones(3, dtype=torch.bool, device=device)).isnan()
