"""Which baselines read friendships, as docs/baselines.md states."""

import numpy as np
import pytest

import lbsn_pyg


def compute_scores_with_and_without_friends(example, name, options):
    without_friends = lbsn_pyg.LBSN(example.lbsn.checkins, pois=example.lbsn.pois)
    return [
        example.compute_scores(lbsn_pyg.fit(lbsn, name, device="cpu", **options))
        for lbsn in (example.lbsn, without_friends)
    ]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"epochs": 1}) for name in ("bpr", "lightgcn", "imp-gcn", "geoie")),
        ("dhne", {"epochs": 1, "steps_per_epoch": 5}),
        ("geomf", {}),
        ("chebycf", {"num_modes": 4}),
        ("usg", {"social": 0}),
    ],
)
def test_scores_do_not_depend_on_friendships(example, name, options):
    np.testing.assert_array_equal(*compute_scores_with_and_without_friends(example, name, options))


def test_usg_raises_exactly_the_pois_that_a_sole_friend_visited(example):
    user, friend = 7, 8
    assert example.friends[user].nonzero()[0].tolist() == [friend]
    scores, baseline = compute_scores_with_and_without_friends(example, "usg", {})
    is_new = example.visited[user] == 0
    expected = 0.1 * example.visited[friend, is_new]
    assert expected.any()
    np.testing.assert_allclose((scores - baseline)[user, is_new], expected, atol=1e-6)
