from dataclasses import dataclass, field

import pytest

from lbsn_pyg import InputError
from lbsn_pyg.recommenders import Popular
from lbsn_pyg.recommenders.options import Share, validate_options


@dataclass(kw_only=True)
class CustomModel(Popular):
    size: int | float | None = None
    rate: float | str = 1.0
    share: Share | None = None
    calls: int = field(init=False, default=0)


@pytest.mark.parametrize("options", [{"size": 0.5}, {"size": 2}, {"rate": "auto"}, {"share": 1.0}])
def test_a_value_of_any_union_member_is_unchanged(options):
    ((name, value),) = options.items()
    assert repr(validate_options(CustomModel(**options))[name]) == repr(value)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"size": "big"}, "size takes a number"), ({"share": 2}, "share must be from 0 to 1, not 2")],
)
def test_an_invalid_value_raises_input_error(options, message):
    with pytest.raises(InputError, match=message):
        CustomModel(**options)


def test_a_field_without_init_is_not_an_option():
    assert list(validate_options(CustomModel())) == [
        "seed",
        "min_visitors",
        "liked_only",
        "size",
        "rate",
        "share",
    ]
