"""POI distances, and the models that use them when some coordinates are missing."""

import numpy as np
import pandas as pd
import pytest
import torch

import lbsn_pyg
from lbsn_pyg.recommenders.baselines.distances import POIDistances

OPTIONS = {"usg": {}, "geomf": {"l1": 1}, "geoie": {"epochs": 1}}


def test_distances_equal_clamped_great_circle_distances(example):
    poi = torch.arange(example.lbsn.num_pois)
    km = POIDistances(example.data).compute_log_km(poi, poi).exp()
    np.testing.assert_allclose(km, example.distance_km.clip(min=0.05), rtol=1e-4)


@pytest.mark.parametrize("name", OPTIONS)
def test_pois_without_coordinates_are_ranked_before_and_after_loading(example, name, tmp_path):
    lbsn = lbsn_pyg.LBSN(example.lbsn.checkins[["user", "poi"]], pois=example.lbsn.pois[::2])
    assert lbsn.pois["lat"].isna().any()
    with torch.device("meta"):
        model = lbsn_pyg.fit(lbsn, name, device="cpu", min_visitors=1, **OPTIONS[name])
        table = model.recommend(lbsn.user_ids.values, k=99)
    assert len(table) == lbsn.num_users * lbsn.num_pois
    assert np.isfinite(table["score"]).all()
    model.save(tmp_path / "model")
    loaded = lbsn_pyg.load(tmp_path / "model", "cpu")
    pd.testing.assert_frame_equal(loaded.recommend(lbsn.user_ids.values, k=99), table)
