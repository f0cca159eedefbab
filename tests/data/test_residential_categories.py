import pandas as pd
import pytest

from lbsn_pyg.data.privacy import are_homes, is_home


@pytest.mark.parametrize(
    "category",
    [
        "Home",
        " Private  Residence",
        "Homes (private)",
        "Apartment or Condo",
        "Residential Building (Apartment / Condo)",
        "Community and Government > Residential Building",
        "Community and Government > Residential Building > Apartment or Condo",
        "Community and Government > Housing Development",
        "4d954b06a243a5684965b473",
        "Casa (privada)",
        "Domicile (prive\N{COMBINING ACUTE ACCENT})",
        "Ev (Özel)",
        "Жилой дом",
        "自宅",
        "住宅\N{FULLWIDTH LEFT PARENTHESIS}プライベート\N{FULLWIDTH RIGHT PARENTHESIS}",
        "condominium",
        "mobile_home_park",
        "semidetached_house",
        "building=apartments",
        "building=terrace",
    ],
)
def test_residential_category_is_a_home(category):
    assert is_home(category)


@pytest.mark.parametrize(
    "category",
    [
        "Furniture / Home Store",
        "Retail > Furniture and Home Store",
        "Home > Furniture",
        "home_goods_store",
        "Funeral Home",
        "Steak House",
        "Ramen /  Noodle House",
        "Private School",
        "Community and Government",
        "Community and Government > Housing Authority",
        "Casa de cambio",
        "家具店",
        "Terrace",
        "building=retail",
        "",
    ],
)
def test_other_category_is_not_a_home(category):
    assert not is_home(category)


def test_numeric_foursquare_ids_match_in_a_column_with_missing_values():
    assert are_homes(pd.DataFrame({"category": [12123, None, 13065]})).tolist() == [
        True,
        False,
        False,
    ]
