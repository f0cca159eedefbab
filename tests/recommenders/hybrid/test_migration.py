import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import lbsn_pyg
from lbsn_pyg.nn.signals import Evidence, Friends
from lbsn_pyg.ops.csr import CSRMatrix
from lbsn_pyg.recommenders.migration.hybrid import migrate_hybrid_state

MODEL_FILES = Path(__file__).parents[1] / "model_files"


def test_features_and_tables_of_a_custom_signal_keep_their_names():
    pair = ["habits: visits", "custom: visits", "share: friends circle", "share: custom circle"]
    layout = json.dumps({"features": {"pair": pair}}).encode()
    keys = ["weighs_returns", "cache.transitions.next.ptr", "cache.custom.next.ptr"]
    state = dict.fromkeys(keys, torch.ones(1))
    state["layout"] = torch.tensor(list(layout), dtype=torch.uint8)

    migrated = migrate_hybrid_state(state)
    assert json.loads(bytes(migrated.pop("layout").tolist()))["features"]["pair"] == [
        "habits: visit_count",
        "custom: visits",
        "share: friends two_hop",
        "share: custom circle",
    ]
    assert list(migrated) == [keys[0], "cache.transitions.next_poi.ptr", keys[2]]


def compute_version_2_friend_evidence(signal, context):
    """Return the friend evidence as it was when the files were written: one friend sufficed."""
    sizes = [signal.history.num_users + 1] + 2 * [signal.history.num_pois]
    ties, pois, recent_pois = map(CSRMatrix.from_arrays, signal._tables[2:], sizes)
    friends = context.user_indicator.multiply_top_k(ties, 48)
    two_hop = friends.multiply_top_k(ties, 16, exclude=context.user_indicator)
    evidence = {"one_hop": Evidence(friends, pois, 0.5), "two_hop": Evidence(two_hop, pois, 0.1)}
    if signal.history.is_ordered:
        evidence["recent_visits"] = Evidence(friends, recent_pois, 0.1)
    return evidence


@pytest.mark.filterwarnings("error::lbsn_pyg.InputWarning")
@pytest.mark.parametrize(("name", "slot"), [("hybrid", 19), ("hybrid-unordered", None)])
def test_migration_itself_changes_no_score(name, slot, monkeypatch):
    monkeypatch.setattr(Friends, "evidence", compute_version_2_friend_evidence)
    expected = pd.read_csv(MODEL_FILES / f"{name}.v2.single-friend-rule.csv")
    table = lbsn_pyg.load(MODEL_FILES / f"{name}.v2.lbsn").recommend([0, 1, 2], at=slot, k=5)
    assert table["poi"].tolist() == expected["poi"].tolist()
    np.testing.assert_allclose(table["score"], expected["score"], rtol=1e-3, atol=1e-4)
