import numpy as np
import pytest

import lbsn_pyg
from lbsn_pyg import InputError


@pytest.fixture(scope="module", params=[("hybrid", {}), ("saprec", {"epochs": 0})])
def model(request, city):
    return lbsn_pyg.fit(city, request.param[0], min_visitors=1, **request.param[1])


def test_similar_pois_are_the_nearest_exported_vectors(model, city):
    vectors = model.embeddings("poi")
    assert vectors.index.tolist() == city.poi_ids.values.tolist()
    poi = city.checkins["poi"].mode()[0]
    unit = vectors.div(np.linalg.norm(vectors, axis=1), axis=0)
    expected = (unit @ unit.loc[poi]).drop(poi).nlargest(5)
    table = model.similar(str(poi), k=5)
    assert table["poi"].tolist() == expected.index.tolist()
    np.testing.assert_allclose(table["score"], expected, atol=1e-5)


def test_user_vectors_are_indexed_by_id(model, city):
    assert model.embeddings("user").index.tolist() == city.user_ids.values.tolist()


def test_unknown_pois_and_node_types_raise_input_error(model, city):
    with pytest.raises(InputError, match="does not know the POI 'nowhere'"):
        model.similar("nowhere")
    with pytest.raises(InputError, match="not 'planet'"):
        model.embeddings("planet")
    with pytest.raises(InputError, match="habit has no embeddings"):
        lbsn_pyg.fit(city, "habit").embeddings()
