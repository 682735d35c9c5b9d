import pytest


@pytest.fixture(autouse=True)
def _poisoned(poisoned):
    pass
