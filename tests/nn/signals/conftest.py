import pytest

from .scenario import SCENARIO_COLUMNS, get_scenario


@pytest.fixture(params=list(SCENARIO_COLUMNS))
def scenario(request):
    return get_scenario(request.param)
